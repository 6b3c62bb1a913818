// The panel that shows one task. The URL's fragment names the task, so links and Back both work.
const MOST_LINKS = 20;
const coversThePage = matchMedia("(max-width: 900px)");
// The transcripts make up most of the file, so they are parsed only when a task is first opened.
let transcripts;
let opener; // This element opened the panel, and gets the focus back when the panel closes.

function entry([kind, title, content, subject, failed]) {
  const heading = make("h3", { className: failed ? "failed" : "" }, title);
  if (["command", "edit", "tool", "search", "subagent"].includes(kind)) {
    const summary = make("summary", {}, subject);
    const output = text(content || "(no output)", failed);
    return make("div", { className: "entry" }, heading, make("details", { open: failed }, summary, output));
  }
  const show = { changes: diff, question }[kind] ?? text;
  const body = [subject && make("code", {}, subject), content && show(content, failed)];
  return make("div", { className: `entry ${kind}` }, heading, body);
}

function links(title, linked) {
  const list = firstOf(linked, MOST_LINKS, (task) => make("span", {}, dot(task.looks), link(task)));
  return linked.length && [make("h3", {}, title), make("div", { className: "item" }, list)];
}

function details(task) {
  transcripts ??= JSON.parse(byId("transcripts").textContent);
  const [models, entries] = transcripts[task.id] ?? [[], []];
  const spend = ([model, usd, input, cached, output, estimated]) => [
    model,
    `${dollars(usd)} · ${count(input)} in (${count(cached)} cached), ${count(output)} out` +
      (estimated ? ` (${count(estimated)} estimated)` : ""),
  ];
  const facts = [
    ["Task", `#${task.id}, ${task.kind}${onCriticalPath.has(task.id) ? ", on the critical path" : ""}`],
    ["State", [dot(task.looks), [...new Set([task.state, task.reused && "reused", task.word])].filter(Boolean).join(", ")]],
    ["Time", [duration(task.seconds), task.waited && `, after ${duration(task.waited)} waiting for a slot`]],
    ...(task.branch ? [["Branch", task.branch]] : []),
    ...models.map(spend),
  ];
  const close = make("button", { ariaLabel: "Close", onclick: () => go(null) }, "×");
  return make(
    "div",
    {},
    make("div", { className: "heading" }, make("h2", { tabIndex: -1 }, task.name), close),
    make("dl", {}, facts.map(([name, value]) => [make("dt", {}, name), make("dd", {}, value)])),
    entries.map(entry),
    links("Waited for", task.upstream.map((id) => taskNumbered.get(id)).filter(Boolean)),
    links("Started by", [taskNumbered.get(task.parent)].filter(Boolean)),
    links("Started", tasks.filter((other) => other.parent === task.id)),
  );
}

function showAddressedTask() {
  const task = taskNumbered.get(Number(location.hash.match(/^#task-(\d+)$/)?.[1]));
  const panel = byId("details");
  const wasOpen = !panel.hidden;
  for (const element of document.querySelectorAll(".chosen")) element.classList.remove("chosen");
  panel.hidden = !task;
  document.querySelector("main").inert = Boolean(task) && coversThePage.matches;
  if (task) {
    for (const element of document.querySelectorAll(`[data-task="${task.id}"]`)) {
      element.classList.add("chosen");
    }
    panel.replaceChildren(details(task));
    panel.scrollTop = 0;
    panel.querySelector("h2").focus({ preventScroll: true });
  } else if (wasOpen) {
    (opener?.isConnected ? opener : byId("search")).focus({ preventScroll: true });
  }
}

function go(id) {
  const hash = id ? `#task-${id}` : "";
  if (hash !== location.hash) history.pushState(null, "", hash || location.href.split("#")[0]);
  showAddressedTask();
}

function choose(event) {
  const chosen = event.target.closest("[data-task]");
  if (!chosen || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (!byId("details").contains(chosen)) opener = chosen.querySelector("a") ?? chosen;
  go(chosen.dataset.task);
}

document.addEventListener("click", choose);
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter") choose(event);
  if (event.key === "Escape") go(null);
});
addEventListener("hashchange", showAddressedTask);
coversThePage.onchange = showAddressedTask;
showAddressedTask();
