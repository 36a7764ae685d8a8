// The source of report.html, whose queue is in the page and whose decisions are in the browser.
// decisions.js says what a source does.
import { data, GAPS, NEW_ROWS, NO_FILTER } from "./dom.js";
import { idsOf, recordChoice, recordedDecision, recordedDecisions } from "./records.js";
import { task } from "./tasks.js";

function passesFilter(row, filter) {
  if (filter === NO_FILTER) return true;
  if (filter === NEW_ROWS) return row.isNew;
  if (filter === GAPS) return row.given === null;
  const labels = row.given === null ? [row.suggested] : [row.given, row.suggested];
  return labels.flatMap(task.namesIn).includes(data.classes[Number(filter)]);
}

export function fileSource() {
  const rowOfKey = new Map([...data.verifiedCards, ...data.queue].map((row) => [row.key, row]));
  return {
    endOfQueue: "That is the end of this page's queue. Export your decisions, or go back.",
    decisions: recordedDecisions,
    sentences: () => null,
    offers: (filter) => data.queue.some((row) => passesFilter(row, filter)),
    async start(onChange) {
      addEventListener("storage", onChange); // Another tab has decided something.
    },
    async next(filter, passedKeys) {
      const isOpen = (row) => !passedKeys.includes(row.key) && !recordedDecision(row.key);
      return data.queue.find((row) => passesFilter(row, filter) && isOpen(row));
    },
    async cards(keys) {
      return keys.map((key) => rowOfKey.get(key) ?? { key, id: idsOf.get(key)[0], given: null });
    },
    async save(choices) {
      for (const [key, choice] of choices) recordChoice(key, choice);
    },
  };
}
