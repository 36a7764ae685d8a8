// The review in an audit's page. All that the user wrote reaches the page as text nodes.
"use strict";

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("review-data").textContent);
const storageKey = `noisyjax-review-1-${data.key}`;
const earlier = new Map(data.earlier.map(([id, label, random]) => [id, { label, random }]));

// Decisions, oldest first: {id, mode, label, round}. A skip has the label null.
let log = [];
let view = { mode: "suspects", filter: "" };
let stored = true;
let place = 0;

function load() {
  if (!stored) return;
  try {
    log = JSON.parse(localStorage.getItem(storageKey)) ?? [];
  } catch {
    stored = false;
  }
}

function save() {
  try {
    localStorage.setItem(storageKey, JSON.stringify(log));
    localStorage.setItem(`${storageKey}-view`, JSON.stringify(view));
  } catch {
    stored = false;
  }
}

// Once a row has come back through --verified, that file outranks what earlier pages decided.
const standing = () => log.filter((entry) => entry.round === data.round || !earlier.has(entry.id));

// The random sample is judged blind, so what was decided among the suspects does not count there.
function decisions() {
  const counts = (entry) =>
    entry.mode === view.mode || (entry.mode === "random" && entry.label !== null);
  return new Map(standing().filter(counts).map((entry) => [entry.id, entry.label]));
}

function queue() {
  const rows = data.queues[view.mode].map((row) => data.rows[row]);
  const all = view.mode === "random" || view.filter === "";
  return all ? rows : rows.filter((row) => row.given === Number(view.filter));
}

function goToUndecided(from) {
  const decided = decisions();
  const rows = queue();
  const next = rows.findIndex((row, i) => i >= from && !decided.has(row.idCell));
  place = next < 0 ? rows.length : next;
}

function show(change) {
  view = { ...view, ...change };
  load();
  save();
  goToUndecided(0);
}

function decide(choose) {
  const row = queue()[place];
  const label = row && choose(row);
  if (label === undefined || label === -1) return;
  load(); // Another tab may have added some.
  log.push({ id: row.idCell, mode: view.mode, label, round: data.round });
  save();
  goToUndecided(place + 1);
}

function undo() {
  load();
  const last = log.at(-1);
  if (last?.round !== data.round) return;
  log.pop();
  const find = () => queue().findIndex((row) => row.idCell === last.id);
  view.mode = last.mode;
  if (find() < 0) view.filter = "";
  place = Math.max(find(), 0);
  save();
}

// By id. A skip withdraws what was decided in its own list, and otherwise the latest decision wins.
function verified() {
  const entries = standing();
  const latest = new Map(entries.map((entry) => [`${entry.mode} ${entry.id}`, entry]));
  const rows = new Map(earlier);
  for (const entry of entries) {
    const { id, mode, label } = entry;
    if (label === null || latest.get(`${mode} ${id}`) !== entry) continue;
    rows.set(id, { label, random: mode === "random" || rows.get(id)?.random });
  }
  return rows;
}

// The ids of the random sample that have no decision, although a later one has.
function passedOver(rows) {
  const ids = data.queues.random.map((row) => data.rows[row].idCell);
  const isDone = (id) => rows.get(id)?.random;
  const reached = new Set([...data.passed, ...ids.slice(0, ids.findLastIndex(isDone) + 1)]);
  return [...reached].filter((id) => !isDone(id));
}

function download() {
  load();
  const rows = verified();
  if (!rows.size) return;
  const quoted = (cell) => `"${cell.replaceAll('"', '""')}"`;
  // A row number goes with a hash of the row, which finds it again after the table has changed.
  const numbered = Object.keys(data.fingerprints).length > 0;
  const line = (id, ...cells) =>
    [quoted(id), ...cells, ...(numbered ? [data.fingerprints[id] ?? ""] : [])].join(",");
  const lines = [
    `\ufeffid,label,sample${numbered ? ",fingerprint" : ""}`,
    ...passedOver(rows).map((id) => line(id, "", "random")),
    ...[...rows].map(([id, { label, random }]) =>
      line(id, quoted(data.classCells[label]), random ? "random" : "chosen"),
    ),
  ];
  const file = new Blob([lines.join("\n"), "\n"], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: "verified.csv" }).click();
}

function relabel() {
  const typed = $("review-class").value.trim();
  const loose = (test) =>
    data.classes.flatMap((name, k) => (test(name.toLowerCase(), typed.toLowerCase()) ? [k] : []));
  const matches = [
    data.classes.includes(typed) ? [data.classes.indexOf(typed)] : [],
    loose((name, text) => name === text),
    loose((name, text) => name.startsWith(text)),
  ].find((found) => found.length);
  if (matches?.length !== 1) {
    $("review-class").setCustomValidity(matches ? "Several classes begin so." : "No such class.");
    $("review-class").reportValidity();
    $("review-class").select();
    return;
  }
  $("review-class").blur();
  decide(() => matches[0]);
}

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function asPictures(row, groups) {
  const picture = (shown) => element("img", { src: shown.view ?? "", alt: shown.id, title: shown.id });
  const typical = groups.map(([title, rows]) =>
    element("div", {}, element("p", { className: "quiet" }, title), ...rows.map(picture)),
  );
  return [element("div", { className: "subject" }, picture(row)), element("div", {}, ...typical)];
}

function asCells(row, groups) {
  if (!data.columns.length) return [];
  const all = [["this row", [row]], ...groups.map(([title, rows]) => [title, rows.slice(0, 2)])];
  const heads = all.flatMap(([title, rows]) =>
    rows.length ? [element("th", { colSpan: rows.length }, title)] : [],
  );
  const lines = data.columns.map((name, i) => {
    const cells = all.flatMap(([, rows]) => rows.map((shown) => element("td", {}, shown.view[i])));
    return element("tr", {}, element("th", {}, name), ...cells);
  });
  const table = element("table", {}, element("tr", {}, element("th", {}), ...heads), ...lines);
  return [element("div", { className: "scroll tall cells" }, table)];
}

function describe(row, blind, decided) {
  const name = (k) => element("b", {}, data.classes[k]);
  const words = row.given < 0 ? ["No label."] : ["Labelled ", name(row.given), "."];
  if (!blind) {
    const odds = row.p < 0 ? "." : ` (p_wrong ${row.p.toFixed(2)}).`;
    words.push(row.p < 0.5 && row.p >= 0 ? " Next most likely: " : " Suggested: ", name(row.suggested), odds);
  }
  if (decided.has(row.idCell)) {
    const label = decided.get(row.idCell);
    words.push(...(label === null ? [" You skipped it."] : [" You chose ", name(label), "."]));
  }
  return words;
}

function draw() {
  const [rows, decided, blind] = [queue(), decisions(), view.mode === "random"];
  const row = rows[place];
  const isDone = (shown) => (decided.get(shown.idCell) ?? null) !== null;
  const holes = passedOver(verified()).length;
  const notes = [
    !stored && "This browser does not keep your decisions. Export before you leave.",
    blind && holes && `You passed over ${holes} of these rows. Each widens the interval.`,
  ].filter(Boolean);

  $("review-suspects").ariaPressed = !blind;
  $("review-random").ariaPressed = blind;
  $("review-filter").disabled = blind;
  $("review-filter").value = blind ? "" : view.filter;
  $("review-keep").disabled = !row || row.given < 0;
  $("review-accept").disabled = !row || blind;
  $("review-skip").disabled = $("review-class").disabled = !row;
  $("review-export").disabled = !verified().size;
  $("review-count").textContent = `${rows.filter(isDone).length} of ${rows.length} decided`;
  $("review-note").textContent = notes.join(" ");
  $("review-note").hidden = !notes.length;
  $("review-place").textContent = row ? `${place + 1}.` : "";
  $("review-id").textContent = row?.id ?? "";
  if (!row) {
    $("review-row").replaceChildren("That is the end of this list. Export your decisions, or go back with ←.");
    $("review-view").replaceChildren();
    return;
  }
  const groups = [row.given, blind ? -1 : row.suggested]
    .filter((k) => k >= 0)
    .map((k) => [
      `typical ${data.classes[k]}`,
      data.typical[k].map((other) => data.rows[other]).filter((other) => other !== row),
    ]);
  $("review-row").replaceChildren(...describe(row, blind, decided));
  $("review-view").replaceChildren(...(data.columns ? asCells : asPictures)(row, groups));
}

const actions = {
  keep: () => decide((row) => row.given),
  accept: () => decide((row) => (view.mode === "random" ? undefined : row.suggested)),
  skip: () => decide(() => null),
  undo,
  export: download,
  suspects: () => show({ mode: "suspects" }),
  random: () => show({ mode: "random" }),
};
const keys = {
  k: actions.keep,
  a: actions.accept,
  r: () => $("review-class").focus({ preventScroll: true }),
  s: actions.skip,
  u: undo,
  e: download,
  m: () => show({ mode: view.mode === "random" ? "suspects" : "random" }),
  arrowleft: () => (place = Math.max(place - 1, 0)),
  arrowright: () => (place = Math.min(place + 1, queue().length)),
};

for (const [name, action] of Object.entries(actions)) {
  $(`review-${name}`).onclick = () => {
    action();
    draw();
  };
}
$("review-filter").onchange = ({ target }) => {
  show({ filter: target.value });
  target.blur();
  draw();
};
$("review-class").onblur = ({ target }) => (target.value = "");
$("review-class").oninput = ({ target }) => target.setCustomValidity("");
document.onkeydown = (event) => {
  const key = event.key.toLowerCase();
  let action = Object.hasOwn(keys, key) ? keys[key] : undefined;
  if (event.target === $("review-class")) {
    action = { enter: relabel, escape: () => event.target.blur() }[key];
  } else if (event.target === $("review-filter") || (event.repeat && key.length === 1)) {
    return;
  }
  if (!action || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  event.preventDefault();
  action();
  draw();
  $("review").scrollIntoView({ block: "nearest" });
};

const suspected = new Set(data.queues.suspects.map((row) => data.rows[row].given));
for (const [k, name] of [[-1, "(no label)"], ...data.classes.entries()]) {
  if (suspected.has(k)) $("review-filter").append(element("option", { value: k }, name));
  if (k >= 0) $("review-classes").append(element("option", { value: name }));
}
try {
  view = JSON.parse(localStorage.getItem(`${storageKey}-view`)) ?? view;
} catch {
  stored = false;
}
show(suspected.has(Number(view.filter)) ? {} : { filter: "" });
draw();
