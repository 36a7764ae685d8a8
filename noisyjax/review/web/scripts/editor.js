// The dialog in which a person ticks a row's tags, or types its number.
import { $, data, element, onSingleClick, searchNames, tagsIn } from "./dom.js";
import { readNumber, showNumber, unambiguousNumber } from "./numbers.js";
import { task } from "./tasks.js";

const hasTags = task.dialog === "tags";
const field = $("review-value");
const checkboxOfTag = new Map();
if (hasTags) {
  for (const tag of data.classes) checkboxOfTag.set(tag, element("input", { type: "checkbox" }));
}
let whenEdited = null; // Is called with the new label.
let isSearchUnused = false; // Whether a name was typed, and no box has been changed since.

// The order of sorted_tags in tasks/tags/names.py, so that equal sets are equal text.
const sortKey = (tag) => (/^\d+$/.test(tag) ? `0${tag.padStart(40, "0")}` : `1${tag}`);

function tickedTags() {
  const tags = [...checkboxOfTag.keys()].filter((tag) => checkboxOfTag.get(tag).checked);
  return tags.sort((first, second) => (sortKey(first) < sortKey(second) ? -1 : 1));
}

function hint(text) {
  $("review-hint").textContent = text;
}

function finish(label) {
  $("review-editor").close();
  whenEdited(label);
}

function drawTags() {
  const { all } = searchNames(data.classes, field.value);
  for (const [tag, box] of checkboxOfTag) box.parentElement.hidden = !all.includes(tag);
  const next = isSearchUnused ? "Enter ticks the tag that you type." : "Enter saves.";
  hint(`Ticked: ${tickedTags().join(", ") || "none"}. ${next}`);
}

// Ticks the one tag that the search names. Returns whether there was one that was not ticked yet.
function tickSearched() {
  const { best } = searchNames(data.classes, field.value);
  if (best.length !== 1) {
    hint(best.length ? "Several tags match. Type more, or tick one." : "No such tag.");
    return false;
  }
  const box = checkboxOfTag.get(best[0]);
  const wasTicked = box.checked;
  box.checked = true;
  field.value = "";
  isSearchUnused = false;
  drawTags();
  if (wasTicked) hint(`${best[0]} is already ticked. Untick it to remove it. Enter saves.`);
  return !wasTicked;
}

function drawNumber() {
  const { label } = readNumber(field.value);
  hint(label === undefined ? "" : `Enter saves ${showNumber(label)}.`);
}

function save() {
  if (hasTags) {
    if (isSearchUnused && !tickSearched()) return;
    finish(tickedTags().join(";"));
    return;
  }
  const { label, problem } = readNumber(field.value);
  if (problem) hint(problem);
  else finish(label);
}

// Returns the number as the column writes it, unless that would be read as another.
function editableNumber(label) {
  if (!label) return "";
  const shown = showNumber(label);
  return Number(readNumber(shown).label) === Number(label) ? shown : unambiguousNumber(label);
}

const drawEditor = hasTags ? drawTags : drawNumber;

export function editLabel(current, onSave) {
  whenEdited = onSave;
  isSearchUnused = false;
  for (const [tag, box] of checkboxOfTag) box.checked = tagsIn(current).includes(tag);
  field.value = hasTags ? "" : editableNumber(current);
  drawEditor();
  $("review-editor").showModal();
  field.select();
}

for (const [tag, box] of checkboxOfTag) {
  $("review-tags").append(element("label", {}, box, " ", tag));
}
$("review-editor").addEventListener("input", ({ target }) => {
  isSearchUnused = hasTags && target === field && field.value.trim() !== "";
  drawEditor();
});
$("review-editor").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing || event.target.matches("button")) return;
  event.preventDefault();
  if (event.repeat) return;
  if (isSearchUnused) tickSearched();
  else save();
});
onSingleClick($("review-save"), save);
onSingleClick($("review-leave"), () => $("review-editor").close());
