// The dialog in which a person ticks a row's tags, or types its number.
import { $, data, element, onSingleClick, tagsIn } from "./dom.js";

const TYPED_NUMBER = /^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i;
const hasTags = data.task === "tags";
const boxes = new Map(
  (hasTags ? data.classes : []).map((tag) => [tag, element("input", { type: "checkbox" })]),
);
let whenEdited = null;

// The order of sorted_tags in tags.py, so that equal sets are equal text.
const sortKey = (tag) => (/^\d+$/.test(tag) ? `0${tag.padStart(40, "0")}` : `1${tag}`);
const ticked = () =>
  [...boxes.keys()]
    .filter((tag) => boxes.get(tag).checked)
    .sort((a, b) => (sortKey(a) < sortKey(b) ? -1 : 1));

function listTags() {
  const text = $("review-value").value.trim().toLowerCase();
  for (const [tag, box] of boxes) box.parentElement.hidden = !tag.toLowerCase().includes(text);
  $("review-hint").textContent = hasTags ? `Ticked: ${ticked().join(", ") || "none"}` : "";
}

function save() {
  const typed = $("review-value").value.trim();
  const number = Number(typed.replace(",", "."));
  const isUnclear = /^[+-]?[1-9]\d{0,2},\d{3}$/.test(typed);
  if (!hasTags && (!TYPED_NUMBER.test(typed) || !Number.isFinite(number) || isUnclear)) {
    $("review-hint").textContent = "Type a number such as 1250.5, with no thousands mark.";
    return;
  }
  $("review-editor").close();
  whenEdited(hasTags ? ticked().join(";") : String(number));
}

export function editLabel(current, then) {
  whenEdited = then;
  for (const [tag, box] of boxes) box.checked = tagsIn(current).includes(tag);
  $("review-value").value = hasTags ? "" : current;
  listTags();
  $("review-editor").showModal();
  $("review-value").select();
}

$("review-tags").append(...[...boxes].map(([tag, box]) => element("label", {}, box, " ", tag)));
$("review-editor").addEventListener("input", listTags);
$("review-editor").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing || event.target.matches("button")) return;
  event.preventDefault();
  save();
});
onSingleClick($("review-save"), save);
onSingleClick($("review-leave"), () => $("review-editor").close());
