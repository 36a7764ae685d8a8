// One example as the reader sees it: its picture, text or cells, its votes, and typical examples.
import { NONE, SKIP } from "./decisions.js";
import { $, data, element, tagsIn } from "./dom.js";
import { showNumber } from "./numbers.js";

const TABLE_PIXELS = 440;
const FEWEST_LINES = 8; // A shorter table is not split.

const typicalRows = new Map(data.typical);
const NONE_NAME = data.task === "number" ? "no valid number" : "none of these classes";

export function nameOf(choice) {
  if (typeof choice !== "string") return choice === NONE ? NONE_NAME : "skipped";
  if (data.task === "number") return showNumber(choice);
  return data.task === "tags" ? tagsIn(choice).join(", ") || "no tags" : choice;
}

const picture = (row) => element("img", { src: row.picture, alt: row.id, title: row.id });
const scrolling = (label, ...children) =>
  element(
    "div",
    { className: "scroll", tabIndex: 0, role: "group", ariaLabel: label },
    ...children,
  );

export function thumbnail(row) {
  if (row?.picture) return picture(row);
  return element(
    "span",
    { className: "quiet", dir: "auto" },
    (row?.text ?? row?.cells?.join(", ") ?? "").slice(0, 80),
  );
}

// Tables that stand side by side where there is room. A blind card keeps the file's order.
function cellTables(row, groups, blind) {
  const order = (!blind && row.order) || [...data.columns.keys()];
  const count = Math.max(Math.floor($("review-view").clientWidth / TABLE_PIXELS), 1);
  const tables = row.text === undefined && order.length > FEWEST_LINES ? count : 1;
  const examples = tables > 1 || count === 1 ? 1 : 2;
  const all = [
    ["this row", [row]],
    ...groups.map(([name, rows]) => [name, rows.slice(0, examples)]),
  ];
  const filled = all.filter(([, rows]) => rows.length);
  const lines = order.map((i, rank) => {
    const cells = filled.flatMap(([, rows]) =>
      rows.map((shown) => element("td", { dir: "auto" }, shown.cells[i])),
    );
    const className = !blind && rank < row.telling ? "telling" : "";
    return element("tr", { className }, element("th", {}, data.columns[i]), ...cells);
  });
  const each = Array.from({ length: tables }, (_, place) => {
    const heads = filled.map(([title, rows]) => element("th", { colSpan: rows.length }, title));
    const top = element("tr", {}, element("th", {}, "column"), ...heads);
    return element(
      "table",
      { className: "words" },
      top,
      ...lines.filter((_, i) => i % tables === place),
    );
  });
  return element("div", { className: "cells" }, ...each);
}

function voteList(row) {
  const tally = new Map();
  for (const [who, label] of row.votes) tally.set(label, [...(tally.get(label) ?? []), who]);
  const items = [...tally].map(([label, names]) =>
    element("li", {}, element("b", {}, nameOf(label)), ` (${names.length}): ${names.join(", ")}`),
  );
  return element(
    "div",
    {},
    element("p", { className: "quiet" }, "Votes, and who cast them"),
    element("ul", {}, ...items),
  );
}

// The parts of the card. A blind one gives no hint of the model's opinion.
export function card(row, blind) {
  const groups = [row.given, blind ? null : row.suggested]
    .filter((label) => typicalRows.has(label))
    .map((label) => [
      `typical ${nameOf(label)}`,
      typicalRows
        .get(label)
        .map((other) => data.rows[other])
        .filter((other) => other !== row),
    ]);
  const own = [
    row.text !== undefined && element("blockquote", { dir: "auto" }, row.text),
    row.votes && voteList(row),
    data.columns.length > 0 && cellTables(row, row.text === undefined ? groups : [], blind),
  ].filter(Boolean);
  const parts = row.picture ? [element("div", { className: "subject" }, picture(row))] : [];
  if (own.length) parts.push(scrolling("The example", ...own));
  if (!row.picture && row.text === undefined) return parts;
  const like = (other) =>
    other.picture
      ? picture(other)
      : element("blockquote", { dir: "auto" }, other.text?.slice(0, 200) ?? "");
  const typical = groups.map(([title, rows]) =>
    element(
      "div",
      {},
      element("p", { className: "quiet" }, title),
      ...rows.slice(0, row.picture ? 4 : 2).map(like),
    ),
  );
  return [...parts, element("div", { className: "typical" }, ...typical)];
}

// Among tags, only what would change.
function suggestion(row) {
  if (data.task !== "tags" || row.given === null) return nameOf(row.suggested);
  const [before, after] = [row.given, row.suggested].map(tagsIn);
  const added = after.filter((tag) => !before.includes(tag)).map((tag) => `add ${tag}`);
  const removed = before.filter((tag) => !after.includes(tag)).map((tag) => `remove ${tag}`);
  return [...added, ...removed].join(", ");
}

const bold = (text) => element("b", {}, text);

// A predicted number is no measurement, so it is never offered in the words of a repair.
function opinion(row) {
  const odds = row.p < 0 ? "." : ` (p_wrong ${row.p.toFixed(2)}).`;
  const label = bold(suggestion(row));
  if (data.task !== "number") {
    const isRunnerUp = row.p < 0.5 && row.p >= 0 && !row.flagged;
    return [isRunnerUp ? " Next most likely: " : " Suggested: ", label, odds];
  }
  const range = ` Expected ${showNumber(row.expected_low)} to ${showNumber(row.expected_high)}.`;
  if (!row.predicted) return [" With the decimal point moved: ", label, odds, range];
  return [" The model predicts about ", label, ", which is no measurement", odds, range];
}

export function caption(row, blind, decision) {
  const words = row.given === null ? ["No label."] : ["Labelled ", bold(nameOf(row.given)), "."];
  if (row.unknown?.length) words.push(` Unknown until you tick them: ${row.unknown.join(", ")}.`);
  if (!blind) words.push(...opinion(row));
  if (decision?.choice === SKIP) words.push(" You skipped it.");
  else if (decision) words.push(" You chose ", bold(nameOf(decision.choice)), ".");
  return words;
}
