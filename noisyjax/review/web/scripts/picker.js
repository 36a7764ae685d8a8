// The dialog in which any class can be chosen, by a click or by typing.
import { nameOf, reminder } from "./card.js";
import { NONE } from "./choices.js";
import { $, data, element, onSingleClick, searchNames } from "./dom.js";
import { editLabel } from "./editor.js";
import { task } from "./tasks.js";

const MAX_LISTED_CLASSES = 200;
const SHORT_LIST = 12; // A phone's keyboard would hide a list of up to this many classes.
let whenPicked = null; // Is called with the choice.

const searchClasses = () => searchNames(data.classes, $("review-class").value);

function choose(choice) {
  $("review-picker").close();
  whenPicked(choice);
}

function choiceButton(choice) {
  const button = element("button", { type: "button" }, nameOf(choice));
  return onSingleClick(button, () => choose(choice));
}

function listClasses() {
  const { all } = searchClasses();
  const choices = [...all.slice(0, MAX_LISTED_CLASSES), NONE];
  $("review-classes").replaceChildren(...choices.map(choiceButton));
  let note = "";
  if (all.length === 0) note = "No such class.";
  else if (all.length > MAX_LISTED_CLASSES) note = `Type to search all ${all.length} classes.`;
  $("review-matches").textContent = note;
}

// Opens the dialog that suits the task, and calls `onPick` with the choice. Tags or a number start
// from the person's earlier choice, and else from the row's label.
export function pickLabel(earlierChoice, row, onPick) {
  if (task.dialog !== "picker") {
    const current = typeof earlierChoice === "string" ? earlierChoice : row.given;
    $("review-reminder").replaceChildren(...reminder(row));
    editLabel(current ?? "", onPick);
    return;
  }
  whenPicked = onPick;
  $("review-class").value = "";
  listClasses();
  $("review-picker").showModal();
  const avoidsKeyboard =
    matchMedia("(pointer: coarse)").matches && data.classes.length <= SHORT_LIST;
  $(avoidsKeyboard ? "review-cancel" : "review-class").focus();
}

$("review-class").addEventListener("input", listClasses);
$("review-class").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  const { best } = searchClasses();
  if (best.length === 1) {
    choose(best[0]);
    return;
  }
  if (best.length > 1) {
    $("review-matches").textContent = "Several classes match. Type more, or pick one.";
  }
  event.target.select();
});
onSingleClick($("review-cancel"), () => $("review-picker").close());
