// The list of the decisions made, the latest first.
import { nameOf, thumbnail } from "./card.js";
import { WITHDRAWN } from "./choices.js";
import { source } from "./decisions.js";
import { $, bold, element, onSingleClick } from "./dom.js";
import { pickLabel } from "./picker.js";

const LISTED_AT_ONCE = 100;
const listedRows = new Map(); // By their keys.
let listedCount = LISTED_AT_ONCE;

// Returns the words that stand before the choice.
function changeInWords(given, choice) {
  if (given === null) return "";
  return given === choice ? "kept " : `${nameOf(given)} → `;
}

function decisionItem(row, { choice, isFiled }, onChange) {
  const description = element(
    "span",
    { className: "what" },
    element("span", { className: "quiet" }, row.id, isFiled ? " (verified)" : ""),
    element("br", {}),
    changeInWords(row.given, choice),
    bold(nameOf(choice)),
  );
  const button = (text) =>
    element("button", { type: "button", ariaLabel: `${text} ${row.id}` }, text);
  const change = onSingleClick(button("Change"), () =>
    pickLabel(choice, row, (picked) => onChange([row.key], picked)),
  );
  const remove = onSingleClick(button("Remove"), () => onChange([row.key], WITHDRAWN));
  return element("li", {}, description, thumbnail(row), change, remove);
}

export function listMore() {
  listedCount += LISTED_AT_ONCE;
}

// `onChange(keys, choice)` must keep a decision, and draw the page again.
export async function drawDecided(decisions, onChange) {
  const latest = [...decisions].reverse().slice(0, listedCount);
  const missingKeys = latest.map(([key]) => key).filter((key) => !listedRows.has(key));
  if (missingKeys.length > 0) {
    for (const row of await source.cards(missingKeys)) listedRows.set(row.key, row);
  }
  const items = latest.map(([key, decision]) =>
    decisionItem(listedRows.get(key), decision, onChange),
  );
  $("review-list").replaceChildren(...items);
  $("review-more").hidden = decisions.size <= listedCount;
}
