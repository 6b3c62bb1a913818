// The report's data, and the helpers that its other scripts use to build elements.
// Text from a run is untrusted, so it enters the page only as text nodes and never as HTML.
"use strict";
const byId = (id) => document.getElementById(id);
const { run, columns, rows, critical, colours, signs } = JSON.parse(byId("data").textContent);
const tasks = rows.map((row) => {
  const task = {};
  columns.forEach((name, at) => (task[name] = row[at]));
  return task;
});
const taskNumbered = new Map(tasks.map((task) => [task.id, task]));
const onCriticalPath = new Set(critical);
const isFanOut = (task) => ["each", "merge"].includes(task.kind);

function make(tag, { style, task, ...properties }, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  Object.assign(element.style, style);
  if (task) element.dataset.task = task.id;
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

const { format: count } = new Intl.NumberFormat("en-US");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const dollars = (usd) => (usd === null ? "no price" : `$${usd.toFixed(usd > 0 && usd < 1 ? 4 : 2)}`);
// The sign tells the states apart for a reader who cannot tell the colours apart.
const dot = (state) =>
  make("span", { className: "dot", ariaHidden: true, style: { background: colours[state] } }, signs[state]);
const quiet = (text) => make("span", { className: "quiet" }, text);
const link = (task) => make("a", { task, href: `#task-${task.id}` }, quiet(`#${task.id} `), task.name);
const text = (content, failed) => make("pre", { className: failed ? "failed" : "" }, content);

// Build an element from a nested list, which holds an HTML tag followed by its children.
const element = (node) => (typeof node === "string" ? node : make(node[0], {}, node.slice(1).map(element)));

function duration(time) {
  if (time === null) return "–";
  if (time < 59.5) return `${Number(time.toPrecision(time < 1 ? 2 : 3))}s`;
  const minutes = Math.floor(Math.round(time) / 60);
  if (minutes < 60) return `${minutes}m ${Math.round(time) % 60}s`;
  return `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}

// Return elements for the first `most` items, followed by a button that reveals more.
function firstOf(items, most, toElement) {
  const onclick = ({ target }) => {
    const added = firstOf(items.slice(most), 200, toElement);
    target.replaceWith(...added);
    (added[0].querySelector("a") ?? added[0]).focus();
  };
  const more = make("button", { className: "quiet", onclick }, `and ${count(items.length - most)} more`);
  return [...items.slice(0, most).map(toElement), ...(items.length > most ? [more] : [])];
}

function diff(content) {
  const classOf = (line) =>
    /^(diff |\+\+\+ |--- |@@)/.test(line) ? "hunk" : ({ "+": "added", "-": "removed" }[line[0]] ?? "");
  const block = make("pre", {});
  for (const line of content.split(/^/m)) block.append(make("span", { className: classOf(line) }, line));
  return block;
}

// A question that asks for approval may contain diffs, and is then coloured like one.
const question = (content) => (/^diff --git /m.test(content) ? diff(content) : text(content));

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    if (!groups.has(keyOf(item))) groups.set(keyOf(item), []);
    groups.get(keyOf(item)).push(item);
  }
  return groups;
}
