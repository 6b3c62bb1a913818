// The timeline, which shows when each task ran. Its top lane holds the critical path: the chain of
// tasks that decided the run's length, and their waits for a slot in the concurrency limit.
const [MOST_BARS, FULL_LANE, OTHER_LANES_TOP, MOST_NAMED] = [2000, 23, 30, 12];
const percent = (time) => `${(100 * time) / run.seconds}%`;

function bar(task, className, from, seconds, label, top, room) {
  const style = {
    left: percent(from),
    width: percent(seconds),
    top: `${top}px`,
    height: `${room - (room > 12 ? 3 : 1)}px`,
    backgroundColor: className === "wait" ? "" : colours[task.looks],
  };
  const sign = className === "wait" || task.looks === "done" ? "" : `${signs[task.looks]} `;
  const fits = room === FULL_LANE && seconds / run.seconds > 0.05;
  return make("div", { task, style, className, title: `${label} (${duration(seconds)})` }, fits && sign + label);
}

function showTimeline() {
  const timed = tasks.filter((task) => task.seconds !== null && !isFanOut(task));
  const weight = (task) => (task.failure ? 2 * run.seconds : run.seconds * onCriticalPath.has(task.id)) + task.seconds;
  const drawn = timed.length > MOST_BARS ? [...timed].sort((a, b) => weight(b) - weight(a)).slice(0, MOST_BARS) : timed;
  const laneEnds = [];
  const lanes = drawn.sort((a, b) => a.started - b.started).map((task) => {
    if (onCriticalPath.has(task.id)) return null;
    const free = laneEnds.findIndex((time) => time <= task.started);
    const lane = free < 0 ? laneEnds.length : free;
    laneEnds[lane] = task.started + task.seconds;
    return lane;
  });
  const pitch = Math.max(4, Math.min(FULL_LANE, Math.floor(330 / laneEnds.length)));

  const height = `${OTHER_LANES_TOP + laneEnds.length * pitch}px`;
  const area = make("div", { className: "lanes", style: { height } });
  drawn.forEach((task, at) => {
    const { started, seconds, waited, name } = task;
    if (lanes[at] !== null) {
      area.append(bar(task, "bar", started, seconds, name, OTHER_LANES_TOP + lanes[at] * pitch, pitch));
      return;
    }
    if (waited) area.append(bar(task, "wait", started - waited, waited, "waiting for a slot", 0, FULL_LANE));
    area.append(bar(task, "bar critical", started, seconds, name, 0, FULL_LANE));
  });

  const steps = [0.001, 0.01, 0.05, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 14400];
  const ticks = Math.min(10, byId("timeline").clientWidth / 70);
  const tick = steps.find((size) => run.seconds / size <= ticks) ?? run.seconds / ticks;
  const axis = make("div", { className: "axis" });
  for (let time = 0; time < run.seconds * 0.93; time += tick) {
    axis.append(make("span", { style: { left: percent(time) } }, duration(time)));
  }
  byId("timeline").append(axis, area);

  const waited = critical.reduce((sum, id) => sum + taskNumbered.get(id).waited, 0);
  const key = [
    critical.length ? "The top lane is the critical path." : !timed.length && "No task ran.",
    waited && `It spent ${duration(waited)} waiting for a slot (hatched).`,
    drawn.length < timed.length && `${counted(timed.length - drawn.length, "shorter task")} left out.`,
  ];
  byId("timeline-key").append(key.filter(Boolean).join(" "));

  const step = (task) => make("span", {}, link(task), quiet(` ${duration(task.seconds)}`));
  const path = critical.map((id) => taskNumbered.get(id)).filter((task) => !isFanOut(task));
  if (path.length) byId("critical-path").append(quiet("Critical path"), ...firstOf(path, MOST_NAMED, step));
}

showTimeline();
