// The dialog in which any class can be chosen, by a click or by typing.
import { nameOf } from "./card.js";
import { NONE } from "./decisions.js";
import { $, data, element, matching, onSingleClick } from "./dom.js";
import { editLabel } from "./editor.js";

const MOST_LISTED = 200;
let whenPicked = null;

const matches = () => matching(data.classes, $("review-class").value);

function choose(choice) {
  $("review-picker").close();
  whenPicked(choice);
}

function listClasses() {
  const { all } = matches();
  const button = (choice) =>
    onSingleClick(element("button", { type: "button" }, nameOf(choice)), () => choose(choice));
  $("review-classes").replaceChildren(...[...all.slice(0, MOST_LISTED), NONE].map(button));
  const more = all.length > MOST_LISTED ? `Type to search all ${all.length} classes.` : "";
  $("review-matches").textContent = all.length ? more : "No such class.";
}

// The ticks or the number start from the person's earlier choice, and else from the given label.
export function pickLabel(earlier, given, then) {
  const current = typeof earlier === "string" ? earlier : (given ?? "");
  if (data.task !== "classes") return editLabel(current, then);
  whenPicked = then;
  $("review-class").value = "";
  listClasses();
  $("review-picker").showModal();
  // A phone's keyboard would hide a short list.
  const isTouch = matchMedia("(pointer: coarse)").matches && data.classes.length <= 12;
  $(isTouch ? "review-cancel" : "review-class").focus();
}

$("review-class").addEventListener("input", listClasses);
$("review-class").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  const { best } = matches();
  if (best.length === 1) return choose(best[0]);
  if (best.length)
    $("review-matches").textContent = "Several classes match. Type more, or pick one.";
  event.target.select();
});
onSingleClick($("review-cancel"), () => $("review-picker").close());
