// Recorded text only ever enters the page as a text node.
"use strict";
const byId = (id) => document.getElementById(id);
const { run, tasks, critical, colours } = JSON.parse(byId("data").textContent);
const taskNumbered = new Map(tasks.map((task) => [task.id, task]));
const onCriticalPath = new Set(critical);
const [FIRST_ROWS, MORE_ROWS, MOST_LINKS] = [12, 200, 20];
const [FULL_LANE, OTHER_LANES_TOP] = [23, 30];
const end = tasks.reduce(
  (latest, task) => Math.max(latest, task.ended_at ?? 0),
  run.ended_at ?? run.written_at,
);
const length = Math.max(end - run.started_at, 0.001);

function make(tag, { style, task, ...properties }, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  Object.assign(element.style, style);
  if (task) element.dataset.task = task.id;
  element.append(...children.flat().filter(Boolean));
  return element;
}

const count = (number) => number.toLocaleString("en-US");
const tokens = (usage) => usage.input + usage.output;
const seconds = (task) => (task.started_at ? (task.ended_at ?? end) - task.started_at : null);
const dollars = (usd) => (usd === null ? "no price" : `$${usd.toFixed(usd > 0 && usd < 1 ? 4 : 2)}`);
const dot = (state) => make("span", { className: "dot", style: { background: colours[state] } });
const quiet = (text) => make("span", { className: "quiet" }, text);

function duration(time) {
  if (time === null) return "–";
  if (time < 59.5) return `${Number(time.toPrecision(time < 1 ? 2 : 3))}s`;
  const minutes = Math.floor(Math.round(time) / 60);
  if (minutes < 60) return `${minutes}m ${Math.round(time) % 60}s`;
  return `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}

function showOverview() {
  const like = { succeeded: "done", failed: "failed", died: "failed", running: "running" };
  byId("program").append(run.program || "Run");
  byId("status").append(run.status);
  byId("status").style.background = colours[like[run.status] ?? "waiting"];
  byId("identity").append(`${run.id} · ${new Date(run.started_at * 1000).toLocaleString()}`);

  const many = (wanted) => count(tasks.filter(wanted).length);
  const earlier = tasks.reduce((rest, task) => rest - tokens(task.usage), tokens(run.usage));
  const agents = `${many((t) => t.kind === "agent")} agents, ${many((t) => t.reused)} reused`;
  const split = `${count(run.usage.cached)} cached`;
  const figures = [
    ["Tasks", count(tasks.length), agents],
    ["Time", duration(length), run.ended_at ? "since it last started" : "so far"],
    ["Tokens", count(tokens(run.usage)), earlier > 0 ? `${count(earlier)} before resuming` : split],
    ["Cost", dollars(run.usd), "an estimate"],
  ];
  for (const [name, value, note] of figures) {
    byId("figures").append(make("div", {}, quiet(name), make("b", {}, value), quiet(note)));
  }
  for (const state of Object.keys(colours).filter((one) => tasks.some((t) => t.state === one))) {
    const label = `${many((task) => task.state === state)} ${state}`;
    byId("legend").append(make("span", {}, dot(state), label));
    byId("state").append(make("option", { value: state }, label));
  }
}

function enableZoom() {
  const drawing = byId("graph").firstElementChild;
  const natural = drawing.viewBox.baseVal.width;
  // It fits the page for as long as its labels stay legible.
  Object.assign(drawing.style, { maxWidth: "100%", minWidth: `${natural * 0.6}px` });
  const zoom = (factor) => () => {
    const width = `${drawing.getBoundingClientRect().width * factor}px`;
    Object.assign(drawing.style, { width, maxWidth: "none", minWidth: "0" });
  };
  byId("zoom-in").onclick = zoom(1.4);
  byId("zoom-out").onclick = zoom(1 / 1.4);
}

function showTimeline() {
  const timed = tasks.filter((task) => task.started_at && !["each", "merge"].includes(task.kind));
  const laneEnds = [];
  const lanes = timed.sort((a, b) => a.started_at - b.started_at).map((task) => {
    if (onCriticalPath.has(task.id)) return null;
    const free = laneEnds.findIndex((time) => time <= task.started_at);
    const lane = free < 0 ? laneEnds.length : free;
    laneEnds[lane] = task.ended_at ?? end;
    return lane;
  });
  const pitch = Math.max(4, Math.min(FULL_LANE, Math.floor(330 / laneEnds.length)));
  const percent = (time) => `${(100 * time) / length}%`;

  const height = `${OTHER_LANES_TOP + laneEnds.length * pitch}px`;
  const area = make("div", { className: "lanes", style: { height } });
  timed.forEach((task, at) => {
    const isCritical = lanes[at] === null;
    const room = isCritical ? FULL_LANE : pitch;
    const style = {
      left: percent(task.started_at - run.started_at),
      width: percent(seconds(task)),
      top: `${isCritical ? 0 : OTHER_LANES_TOP + lanes[at] * pitch}px`,
      height: `${room - (room > 12 ? 3 : 1)}px`,
      backgroundColor: colours[task.state],
    };
    const className = isCritical ? "bar critical" : "bar";
    const title = `${task.name} (${duration(seconds(task))})`;
    const fits = room === FULL_LANE && seconds(task) / length > 0.05;
    area.append(make("div", { task, style, className, title }, fits && task.name));
  });

  const steps = [0.001, 0.01, 0.05, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 14400];
  const step = steps.find((size) => length / size <= 10) ?? length / 10;
  const axis = make("div", { className: "axis" });
  for (let time = 0; time < length * 0.95; time += step) {
    axis.append(make("span", { style: { left: percent(time) } }, duration(time)));
  }
  byId("timeline").append(axis, area);
  byId("critical").append(timed.length ? "The top lane is the critical path" : "No task ran");
}

const bySpend = [...tasks].sort((a, b) => tokens(b.usage) - tokens(a.usage) || a.id - b.id);

function showSpend(rows) {
  const [wanted, state] = [byId("search").value.toLowerCase(), byId("state").value];
  const found = bySpend.filter(
    (task) => `#${task.id} ${task.name}`.toLowerCase().includes(wanted) && (!state || task.state === state),
  );
  const row = (task) => {
    const width = `${(100 * tokens(task.usage)) / (tokens(bySpend[0].usage) || 1)}%`;
    const cells = [
      [quiet(`#${task.id} `), task.name],
      [dot(task.state), task.reused ? "reused" : task.state],
      duration(seconds(task)),
      count(tokens(task.usage)),
      dollars(task.usd),
      make("div", { className: "share", style: { width } }),
    ];
    return make("tr", { task, tabIndex: 0 }, cells.map((cell) => make("td", {}, cell)));
  };
  byId("spend").replaceChildren(...found.slice(0, rows).map(row));
  Object.assign(byId("more"), {
    hidden: found.length <= rows,
    textContent: `Show more (${count(found.length - rows)} left)`,
    onclick: () => showSpend(rows + MORE_ROWS),
  });
}

function passage(title, text, className = "") {
  return text ? [make("h3", {}, title), make("pre", { className }, text)] : [];
}

function failure(title, error) {
  return passage(title, error && (error.traceback ?? `${error.type}: ${error.message}`), "failed");
}

function transcript(turn, at, turns) {
  const of = turns.length > 1 ? ` (turn ${at + 1})` : "";
  const actions = turn.actions.map((action) => {
    const summary = make("summary", { className: action.status }, action.summary);
    return make("details", {}, summary, make("pre", {}, action.output || "(no output)"));
  });
  return [
    passage(`Prompt${of}`, turn.prompt),
    actions.length ? [make("h3", {}, `Commands and tools${of}`), ...actions] : [],
    ...turn.messages.map((message) => passage("Steered with", message)),
    passage(`Answer${of}`, turn.answer),
    at < turns.length - 1 ? failure(`Error${of}`, turn.error) : [],
  ].flat();
}

function links(title, linked) {
  const buttons = linked.slice(0, MOST_LINKS).map((task) => make("button", { task }, dot(task.state), task.name));
  const rest = linked.length > MOST_LINKS ? [quiet(`and ${count(linked.length - MOST_LINKS)} more`)] : [];
  return linked.length ? [make("h3", {}, title), ...buttons, ...rest] : [];
}

function showDetails(task) {
  document.querySelectorAll(".chosen").forEach((element) => element.classList.remove("chosen"));
  const panel = byId("details");
  panel.hidden = !task;
  if (!task) return;
  for (const element of document.querySelectorAll(`[data-task="${task.id}"]`)) {
    element.classList.add("chosen");
  }
  const { input, cached, output } = task.usage;
  const facts = [
    ["Task", `#${task.id}, ${task.kind}${onCriticalPath.has(task.id) ? ", on the critical path" : ""}`],
    ["State", [dot(task.state), task.state, task.reused && " (reused from an earlier start)"]],
    ["Time", duration(seconds(task))],
    ["Model", task.turns[0]?.model],
    ["Tokens", input + output && `${count(input)} in (${count(cached)} cached), ${count(output)} out`],
    ["Cost", input + output && dollars(task.usd)],
  ].filter(([, value]) => value);
  const close = make("button", { ariaLabel: "Close", onclick: () => showDetails(null) }, "×");
  panel.replaceChildren(
    make("div", { className: "heading" }, make("h2", {}, task.name), close),
    make("dl", {}, facts.flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, value)])),
    ...failure(task.state === "skipped" ? "Skipped because of" : "Error", task.error),
    ...task.turns.flatMap(transcript),
    ...links("Waited for", task.upstream.map((id) => taskNumbered.get(id)).filter(Boolean)),
    ...links("Started", tasks.filter((other) => other.parent === task.id)),
  );
  panel.scrollTop = 0;
}

function choose(event) {
  const chosen = event.target.closest("[data-task]");
  if (chosen) showDetails(taskNumbered.get(Number(chosen.dataset.task)));
}

document.addEventListener("click", choose);
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter") choose(event);
  if (event.key === "Escape") showDetails(null);
});
byId("search").oninput = byId("state").onchange = () => showSpend(FIRST_ROWS);
showOverview();
enableZoom();
showTimeline();
showSpend(FIRST_ROWS);
