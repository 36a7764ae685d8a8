// One example as the reader sees it: its picture, text or cells, its votes, and typical examples.
// Every card is alike, so that none shows what the model thinks or why the row is in the queue.
import { NONE, SKIP } from "./choices.js";
import { $, bold, data, element } from "./dom.js";
import { task } from "./tasks.js";

const TABLE_PIXELS = 440; // The width that one table of cells needs.
const MAX_UNSPLIT_LINES = 8; // A longer table may be split into several, side by side.
const THUMBNAIL_CHARACTERS = 80;
const TYPICAL_TEXT_CHARACTERS = 200;
const TYPICAL_PICTURES = 4;
const TYPICAL_TEXTS = 2;

const typicalRows = new Map(data.typical);

// Returns a choice in words.
export function nameOf(choice) {
  if (choice === NONE) return task.noLabelName;
  if (typeof choice !== "string") return "skipped";
  return task.nameOf(choice);
}

const hasText = (row) => row.text !== undefined;
const picture = (row) => element("img", { src: row.picture, alt: row.id, title: row.id });
const quotation = (text) => element("blockquote", { dir: "auto" }, text);
const quietLine = (text) => element("p", { className: "quiet" }, text);

export function thumbnail(row) {
  if (row.picture) return picture(row);
  const text = row.text ?? row.cells?.join(", ") ?? "";
  return element("span", { className: "quiet", dir: "auto" }, text.slice(0, THUMBNAIL_CHARACTERS));
}

// Returns the example's picture or text, for a dialog that covers its card.
export function reminder(row) {
  if (row.picture) return [picture(row)];
  return hasText(row) ? [quotation(row.text)] : [];
}

// Returns a {title, rows} of typical examples for the given label, and one for the other.
function typicalGroups(row) {
  const groups = [];
  for (const label of [row.given, row.suggested].filter((label) => typicalRows.has(label))) {
    const rows = typicalRows.get(label).filter((other) => other.key !== row.key);
    groups.push({ title: `typical ${nameOf(label)}`, rows });
  }
  return groups;
}

// Returns a table with a line for each column of the data, which compares the row with `groups`.
// Where there is room, its lines are dealt out to several tables that stand side by side.
function cellTables(row, groups) {
  const order = row.order ?? [...data.columns.keys()];
  const roomForTables = Math.max(Math.floor($("review-view").clientWidth / TABLE_PIXELS), 1);
  const isLong = !hasText(row) && order.length > MAX_UNSPLIT_LINES;
  const tableCount = isLong ? roomForTables : 1;
  const rowsPerGroup = tableCount < roomForTables ? 2 : 1;

  const shownGroups = [{ title: "this row", rows: [row] }];
  for (const { title, rows } of groups) {
    if (rows.length > 0) shownGroups.push({ title, rows: rows.slice(0, rowsPerGroup) });
  }
  const shownRows = shownGroups.flatMap((group) => group.rows);
  const lines = order.map((column) => {
    const cells = shownRows.map((shown) => element("td", { dir: "auto" }, shown.cells[column]));
    return element("tr", {}, element("th", {}, data.columns[column]), ...cells);
  });

  const tables = [];
  for (let table = 0; table < tableCount; table++) {
    const ownLines = lines.filter((_, rank) => rank % tableCount === table);
    tables.push(element("table", { className: "words" }, headingLine(shownGroups), ...ownLines));
  }
  return element("div", { className: "cells" }, ...tables);
}

function headingLine(groups) {
  const headings = groups.map(({ title, rows }) => element("th", { colSpan: rows.length }, title));
  return element("tr", {}, element("th", {}, "column"), ...headings);
}

function voteList(row) {
  const annotatorsOf = new Map();
  for (const [annotator, label] of row.votes) {
    if (!annotatorsOf.has(label)) annotatorsOf.set(label, []);
    annotatorsOf.get(label).push(annotator);
  }
  const list = element("ul", {});
  for (const [label, names] of annotatorsOf) {
    list.append(element("li", {}, bold(nameOf(label)), ` (${names.length}): ${names.join(", ")}`));
  }
  return element("div", {}, quietLine("Votes, and who cast them"), list);
}

function pictureOrText(row) {
  if (row.picture) return picture(row);
  return quotation(row.text?.slice(0, TYPICAL_TEXT_CHARACTERS) ?? "");
}

function typicalExamples(groups, rowsPerGroup) {
  const box = element("div", { className: "typical" });
  for (const { title, rows } of groups) {
    const examples = rows.slice(0, rowsPerGroup).map(pictureOrText);
    box.append(element("div", {}, quietLine(title), ...examples));
  }
  return box;
}

// Returns the elements that show the example.
export function card(row) {
  const groups = typicalGroups(row);
  const details = [];
  if (hasText(row)) details.push(quotation(row.text));
  if (row.votes) details.push(voteList(row));
  if (data.columns.length > 0) details.push(cellTables(row, hasText(row) ? [] : groups));

  const parts = [];
  if (row.picture) parts.push(element("div", { className: "subject" }, picture(row)));
  if (details.length > 0) {
    const scrolling = { className: "scroll", tabIndex: 0, role: "group", ariaLabel: "The example" };
    parts.push(element("div", scrolling, ...details));
  }
  if (row.picture) parts.push(typicalExamples(groups, TYPICAL_PICTURES));
  else if (hasText(row)) parts.push(typicalExamples(groups, TYPICAL_TEXTS));
  return parts;
}

// Returns the pieces of the sentence above the example.
export function caption(row, decision) {
  const words = row.given === null ? ["No label."] : ["Labelled ", bold(nameOf(row.given)), "."];
  if (row.unknown?.length) words.push(` Unknown until you tick them: ${row.unknown.join(", ")}.`);
  if (decision?.choice === SKIP) words.push(" You skipped it.");
  else if (decision) words.push(" You chose ", bold(nameOf(decision.choice)), ".");
  return words;
}
