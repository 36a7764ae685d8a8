// What the page does differently for each kind of label. This is the page's counterpart of
// noisyjax/tasks/: the other scripts ask `task`, and never which task it is.
import { NONE } from "./decisions.js";
import { bold, data, tagsIn } from "./dom.js";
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
  // Returns the pieces of the sentence on the row's suggestion. `ending` gives its p_wrong.
  opinion: (row, ending) => suggestionSentence(row, row.suggested, ending),
};

const TAGS = {
  ...CLASSES,
  dialog: "tags",
  noLabel: "",
  nameOf: (label) => tagsIn(label).join(", ") || "no tags",
  namesIn: tagsIn,
  isValid: (label) => tagsIn(label).every((tag) => knownNames.has(tag)),
  exported: (label) => (label === "" ? data.noTags : label),
  opinion: (row, ending) => suggestionSentence(row, changedTags(row), ending),
};

const NUMBER = {
  ...CLASSES,
  dialog: "number",
  noLabelName: "no valid number",
  nameOf: showNumber,
  isValid: (label) => Number.isFinite(Number(label)),
  exported: unambiguousNumber,
  opinion: numberSentence,
};

export const task = { classes: CLASSES, tags: TAGS, number: NUMBER }[data.task];

function suggestionSentence(row, suggestion, ending) {
  const isRunnerUp = row.p >= 0 && row.p < 0.5 && !row.flagged;
  return [isRunnerUp ? " Next most likely: " : " Suggested: ", bold(suggestion), ending];
}

// Returns the tags that the suggestion would change, or all of them for a row with no label.
function changedTags(row) {
  if (row.given === null) return TAGS.nameOf(row.suggested);
  const before = tagsIn(row.given);
  const after = tagsIn(row.suggested);
  const added = after.filter((tag) => !before.includes(tag)).map((tag) => `add ${tag}`);
  const removed = before.filter((tag) => !after.includes(tag)).map((tag) => `remove ${tag}`);
  return [...added, ...removed].join(", ");
}

// A predicted number is no measurement, so it is never offered in the words of a repair.
function numberSentence(row, ending) {
  const number = bold(showNumber(row.suggested));
  const range = ` Expected ${showNumber(row.expected_low)} to ${showNumber(row.expected_high)}.`;
  if (!row.predicted) return [" With the decimal point moved: ", number, ending, range];
  return [" The model predicts about ", number, ", which is no measurement", ending, range];
}
