// What the page does differently for each kind of label. This is the page's counterpart of
// noisyjax/tasks/: the other scripts ask `task`, and never which task it is.
import { NONE } from "./choices.js";
import { data, tagsIn } from "./dom.js";
import { showNumber, unambiguousNumber } from "./numbers.js";

const knownNames = new Set(data.classes);

const CLASSES = {
  dialog: "picker", // Where a person gives another label: "picker", "tags" or "number".
  noLabel: NONE, // The choice that takes a row's label away.
  noLabelName: "none of these classes",
  // Returns a label in words.
  nameOf: (label) => label,
  // Returns the names under which the filter finds a label.
  namesIn: (label) => [label],
  // Returns whether a label from another audit is one here.
  isValid: (label) => knownNames.has(label),
  // Returns a label as the file of verified rows has it.
  exported: (label) => label,
  // Returns the {label, words} of the button that gives the row its likeliest other label, if any.
  alternative: (row) => ({
    label: row.suggested,
    words: row.given === null ? `Label it ${row.suggested}` : `Change to ${row.suggested}`,
  }),
};

const TAGS = {
  ...CLASSES,
  dialog: "tags",
  noLabel: "",
  nameOf: (label) => tagsIn(label).join(", ") || "no tags",
  namesIn: tagsIn,
  isValid: (label) => tagsIn(label).every((tag) => knownNames.has(tag)),
  exported: (label) => (label === "" ? data.noTags : label),
  alternative: (row) => ({ label: row.suggested, words: changedTags(row) }),
};

const NUMBER = {
  ...CLASSES,
  dialog: "number",
  noLabelName: "no valid number",
  nameOf: showNumber,
  isValid: (label) => Number.isFinite(Number(label)),
  exported: unambiguousNumber,
  alternative: otherNumber,
};

export const task = { classes: CLASSES, tags: TAGS, number: NUMBER }[data.task];

// Names the tags that the suggestion would change, or all of them for a row with no label.
function changedTags(row) {
  if (row.given === null) return `Give it ${TAGS.nameOf(row.suggested)}`;
  const before = tagsIn(row.given);
  const after = tagsIn(row.suggested);
  const added = after.filter((tag) => !before.includes(tag)).map((tag) => `add ${tag}`);
  const removed = before.filter((tag) => !after.includes(tag)).map((tag) => `remove ${tag}`);
  const changes = [...added, ...removed].join(", ");
  return changes.charAt(0).toUpperCase() + changes.slice(1);
}

// Beside a label, a prediction would lean the answer, and show whether the row is a suspect. So every
// label is offered the same kind of repair: its decimal point moved towards the suggestion.
function otherNumber({ given, suggested }) {
  if (given === null) {
    return { label: suggested, words: `Use the prediction, ${showNumber(suggested)}` };
  }
  const powers = Math.log10(Math.abs(Number(suggested) / Number(given)));
  if (!Number.isFinite(powers)) return null; // One of them is zero.
  const places = Math.max(Math.round(Math.abs(powers)), 1) * (powers > 0 ? 1 : -1);
  const [digits, exponent] = Number(given).toExponential().split("e");
  const label = String(Number(`${digits}e${Number(exponent) + places}`));
  return { label, words: `Change to ${showNumber(label)}` };
}
