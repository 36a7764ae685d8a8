// The list of the decisions made, the latest first.
import { nameOf, thumbnail } from "./card.js";
import { idsOf, WITHDRAWN } from "./decisions.js";
import { $, data, element, onSingleClick } from "./dom.js";
import { pickLabel } from "./picker.js";

const AT_ONCE = 100;
const rowOf = new Map(Object.values(data.rows).map((row) => [row.key, row]));
let listed = AT_ONCE;

// `change(keys, choice)` records a decision, and draws the page again.
export function drawDecided(decisions, change) {
  const button = (text, id, action) =>
    onSingleClick(element("button", { type: "button", ariaLabel: `${text} ${id}` }, text), action);
  const items = [...decisions]
    .reverse()
    .slice(0, listed)
    .map(([key, { choice, isFiled }]) => {
      const row = rowOf.get(key);
      const id = row?.id ?? idsOf.get(key)[0];
      const given = row?.given ?? null;
      const was = given === null ? "" : given === choice ? "kept " : `${nameOf(given)} → `;
      const words = [
        element("span", { className: "quiet" }, id, isFiled ? " (verified)" : ""),
        element("br", {}),
        was,
      ];
      return element(
        "li",
        {},
        element("span", { className: "what" }, ...words, element("b", {}, nameOf(choice))),
        thumbnail(row),
        button("Change", id, () => pickLabel(choice, given, (picked) => change([key], picked))),
        button("Remove", id, () => change([key], WITHDRAWN)),
      );
    });
  $("review-list").replaceChildren(...items);
  $("review-more").hidden = decisions.size <= listed;
  $("review-more").onclick = () => {
    listed += AT_ONCE;
    drawDecided(decisions, change);
  };
}
