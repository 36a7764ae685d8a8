// The list of the decisions made, the latest first.
import { nameOf, thumbnail } from "./card.js";
import { idsOf, WITHDRAWN } from "./decisions.js";
import { $, bold, data, element, onSingleClick } from "./dom.js";
import { pickLabel } from "./picker.js";

const LISTED_AT_ONCE = 100;
const rowOfKey = new Map(Object.values(data.rows).map((row) => [row.key, row]));
let listedCount = LISTED_AT_ONCE;

// Returns the words that stand before the choice.
function changeInWords(given, choice) {
  if (given === null) return "";
  return given === choice ? "kept " : `${nameOf(given)} → `;
}

function decisionItem(key, { choice, isFiled }, onChange) {
  const row = rowOfKey.get(key); // Undefined if the page does not hold that row's content.
  const id = row?.id ?? idsOf.get(key)[0];
  const given = row?.given ?? null;
  const description = element(
    "span",
    { className: "what" },
    element("span", { className: "quiet" }, id, isFiled ? " (verified)" : ""),
    element("br", {}),
    changeInWords(given, choice),
    bold(nameOf(choice)),
  );
  const button = (text) => element("button", { type: "button", ariaLabel: `${text} ${id}` }, text);
  const change = onSingleClick(button("Change"), () =>
    pickLabel(choice, given, (picked) => onChange([key], picked)),
  );
  const remove = onSingleClick(button("Remove"), () => onChange([key], WITHDRAWN));
  return element("li", {}, description, thumbnail(row), change, remove);
}

// `onChange(keys, choice)` must record a decision, and draw the page again.
export function drawDecided(decisions, onChange) {
  const latest = [...decisions].reverse().slice(0, listedCount);
  const items = latest.map(([key, decision]) => decisionItem(key, decision, onChange));
  $("review-list").replaceChildren(...items);
  $("review-more").hidden = decisions.size <= listedCount;
  $("review-more").onclick = () => {
    listedCount += LISTED_AT_ONCE;
    drawDecided(decisions, onChange);
  };
}
