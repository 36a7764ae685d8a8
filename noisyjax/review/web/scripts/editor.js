// The dialog in which a person ticks a row's tags, or types its number.
import { $, data, element, matching, onSingleClick, tagsIn } from "./dom.js";
import { readNumber, showNumber, unambiguousNumber } from "./numbers.js";

const hasTags = data.task === "tags";
const field = $("review-value");
const boxes = new Map(
  (hasTags ? data.classes : []).map((tag) => [tag, element("input", { type: "checkbox" })]),
);
let whenEdited = null;
let isSearchUnused = false; // Whether a name was typed, and no box has been changed since.

// The order of sorted_tags in tags.py, so that equal sets are equal text.
const sortKey = (tag) => (/^\d+$/.test(tag) ? `0${tag.padStart(40, "0")}` : `1${tag}`);
const ticked = () =>
  [...boxes.keys()]
    .filter((tag) => boxes.get(tag).checked)
    .sort((a, b) => (sortKey(a) < sortKey(b) ? -1 : 1));

function hint(text) {
  $("review-hint").textContent = text;
}

function finish(label) {
  $("review-editor").close();
  whenEdited(label);
}

function drawTags() {
  const { all } = matching(data.classes, field.value);
  for (const [tag, box] of boxes) box.parentElement.hidden = !all.includes(tag);
  const next = isSearchUnused ? "Enter ticks the tag that you type." : "Enter saves.";
  hint(`Ticked: ${ticked().join(", ") || "none"}. ${next}`);
}

// Returns whether the search names one tag that was not ticked yet.
function tickSearched() {
  const { best } = matching(data.classes, field.value);
  if (best.length !== 1) {
    hint(best.length ? "Several tags match. Type more, or tick one." : "No such tag.");
    return false;
  }
  const box = boxes.get(best[0]);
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
    if (!isSearchUnused || tickSearched()) finish(ticked().join(";"));
    return;
  }
  const { label, problem } = readNumber(field.value);
  if (problem) hint(problem);
  else finish(label);
}

// The number as the column writes it, unless that would be read as another.
function editableNumber(label) {
  if (!label) return "";
  const shown = showNumber(label);
  return Number(readNumber(shown).label) === Number(label) ? shown : unambiguousNumber(label);
}

const drawEditor = hasTags ? drawTags : drawNumber;

export function editLabel(current, then) {
  whenEdited = then;
  isSearchUnused = false;
  for (const [tag, box] of boxes) box.checked = tagsIn(current).includes(tag);
  field.value = hasTags ? "" : editableNumber(current);
  drawEditor();
  $("review-editor").showModal();
  field.select();
}

$("review-tags").append(...[...boxes].map(([tag, box]) => element("label", {}, box, " ", tag)));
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
