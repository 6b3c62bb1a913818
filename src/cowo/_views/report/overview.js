// The report's overview: how the run ended, its result, its failures, its cost and its tasks.
const [FIRST_ROWS, MORE_ROWS, MOST_LISTED] = [12, 200, 6];
const stateOf = (task) => (task.word === "reused" ? task.state : task.word);
const inState = grouped(tasks, stateOf);

function costFigure() {
  if (run.usd !== null) return [dollars(run.usd), run.estimated ? `of which ${run.estimated}` : "at list prices"];
  if (!run.priced_usd) return [dollars(null), ""];
  const unpriced = tasks.filter((task) => task.usd === null).length;
  return [`${dollars(run.priced_usd)}+`, `and ${unpriced ? counted(unpriced, "task") : "requests"} with no price`];
}

function showFigures() {
  const like = { succeeded: "done", failed: "failed", died: "failed", running: "running" };
  byId("program").append(run.program || "Run");
  byId("status").append(run.status);
  byId("status").style.background = colours[like[run.status] ?? "waiting"];
  byId("identity").append(`${run.id} · ${new Date(run.started_at * 1000).toLocaleString()}`);

  const many = (wanted) => tasks.filter(wanted).length;
  const failed = many((task) => task.state === "failed");
  const { input, cached, output } = run.usage;
  const figures = [
    ["Cost", ...costFigure()],
    ["Tokens", count(input + output), `${count(cached)} cached`],
    ["Time", duration(run.seconds), run.ended_at ? "since it last started" : "so far"],
    [
      "Tasks",
      [count(tasks.length), failed && make("span", { className: "failed" }, ` ${count(failed)} failed`)],
      `${counted(many((task) => task.kind === "agent"), "agent")}, ${count(many((task) => task.reused))} reused`,
    ],
  ];
  for (const [name, value, note] of figures) {
    byId("figures").append(make("div", {}, quiet(name), make("b", {}, value), quiet(note)));
  }
  const order = ([, [task]]) => Object.keys(colours).indexOf(task.looks);
  for (const [state, alike] of [...inState].sort((a, b) => order(a) - order(b))) {
    const label = `${count(alike.length)} ${state}`;
    byId("legend").append(make("span", {}, dot(alike[0].looks), label));
    byId("state").append(make("option", { value: state }, label));
  }
}

function showOutcome() {
  const add = (id, title, ...content) =>
    byId("outcome").append(make("section", { id }, make("h2", {}, title), content));

  if (run.ending) {
    const ending = text(run.ending, true);
    add(run.status === "piloted" ? "pilot" : "error", "What ended the run", ending);
    // A traceback says the most in its last lines.
    if (run.error?.traceback) ending.scrollTop = ending.scrollHeight;
  }
  for (const gate of run.gates) {
    add("", `Waiting for an answer: ${gate.name}`, question(gate.question), text(gate.how_to_answer));
  }
  if (run.result !== null) {
    const result = make("div", { className: "document", tabIndex: 0 }, run.result.map(element));
    add("result", run.ending ? "Latest result" : "Result", result);
  }

  const failures = tasks.filter((task) => task.failure);
  if (failures.length) {
    const causes = [...grouped(failures.sort((a, b) => isFanOut(a) - isFanOut(b)), (task) => task.failure)];
    const cause = ([failure, alike]) =>
      make("div", { className: "item" }, make("code", {}, failure), firstOf(alike, MOST_LISTED, link));
    add("failures", `${counted(failures.length, "task")} failed`, firstOf(causes, MOST_LISTED, cause));
  }
  const changed = tasks.filter((task) => task.branch).reverse();
  if (changed.length) {
    const change = (task) =>
      make("div", { className: "item" }, [dot(task.looks), link(task)], stateOf(task), make("code", {}, task.branch));
    add("changes", `Changes by ${counted(changed.length, "task")}`, firstOf(changed, MOST_LISTED, change));
  }
}

// Tasks are sorted with the largest key first. An unknown cost sorts as the highest, not as zero.
const SORT_KEYS = {
  id: (task) => -task.id,
  state: (task) => -run.urgency.indexOf(task.looks),
  waited: (task) => task.waited,
  time: (task) => task.seconds ?? -1,
  tokens: (task) => task.tokens,
  cost: (task) => task.usd ?? Number.MAX_VALUE,
};
let sorted;

function sortTasks(column) {
  const key = SORT_KEYS[column];
  sorted = [...tasks].sort((a, b) => key(b) - key(a) || b.tokens - a.tokens || a.id - b.id);
  for (const button of document.querySelectorAll("[data-sort]")) {
    const order = column === "id" ? "ascending" : "descending";
    button.parentElement.ariaSort = button.dataset.sort === column ? order : null;
  }
  showTasks(FIRST_ROWS);
}

function showTasks(limit) {
  const [wanted, state] = [byId("search").value.toLowerCase(), byId("state").value];
  const matches = (task) => `#${task.id} ${task.name} ${task.branch ?? ""}`.toLowerCase().includes(wanted);
  const found = sorted.filter((task) => (!state || stateOf(task) === state) && (!wanted || matches(task)));
  const row = (task) =>
    make(
      "tr",
      { task },
      make("td", {}, link(task)),
      make("td", {}, dot(task.looks), task.word),
      make("td", { className: "wide-only" }, duration(task.waited || null)),
      make("td", {}, duration(task.seconds)),
      make("td", { className: "wide-only" }, task.tokens ? count(task.tokens) : "–"),
      make("td", {}, task.tokens ? dollars(task.usd) : "–"),
    );
  byId("tasks").replaceChildren(...found.slice(0, limit).map(row));
  Object.assign(byId("more"), {
    hidden: found.length <= limit,
    textContent: `Show more (${count(found.length - limit)} left)`,
    onclick: () => {
      showTasks(limit + MORE_ROWS);
      byId("tasks").children[limit].querySelector("a").focus();
    },
  });
}

function enableZoom() {
  const drawing = byId("graph").firstElementChild;
  const natural = drawing.viewBox.baseVal.width;
  // The graph shrinks to fit the page, but not so far that its labels become illegible.
  Object.assign(drawing.style, { maxWidth: "100%", minWidth: `${natural * 0.6}px` });
  const zoom = (factor) => () => {
    const width = `${drawing.getBoundingClientRect().width * factor}px`;
    Object.assign(drawing.style, { width, maxWidth: "none", minWidth: "0" });
  };
  byId("zoom-in").onclick = zoom(1.4);
  byId("zoom-out").onclick = zoom(1 / 1.4);
}

byId("search").oninput = byId("state").onchange = () => showTasks(FIRST_ROWS);
for (const button of document.querySelectorAll("[data-sort]")) {
  button.onclick = () => sortTasks(button.dataset.sort);
}
showFigures();
showOutcome();
sortTasks("cost");
enableZoom();
