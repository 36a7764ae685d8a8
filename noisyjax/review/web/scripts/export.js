// The file of verified rows, which the next audit reads.
import {
  allDecisions,
  idsOf,
  isLabel,
  markExported,
  NONE,
  SKIP,
  withdrawnKeys,
} from "./decisions.js";
import { data, element } from "./dom.js";
import { readRecord } from "./store.js";
import { task } from "./tasks.js";

const BYTE_ORDER_MARK = "\ufeff"; // It tells a spreadsheet that the file is UTF-8.
const HEADER = "id,label,sample,fingerprint,made_for,decided_at";
const FORMULA_START = /^'*[=+\-@\t\r]/;
const SIGNED_NUMBER = /^[+-](\d+[.,]?\d*|\.\d+)(e[+-]?\d+)?$/i;

const isRandomAnswer = (decision) => Boolean(decision?.random) && isLabel(decision.choice);

// Returns the keys of the random sample that were skipped, or left open above an answered one.
export function passedOver(decisions) {
  const isAnswered = (key) => isRandomAnswer(decisions.get(key));
  const sample = data.queues.random.map((row) => data.rows[row].key);
  const lastAnswered = sample.findLastIndex(
    (key) => isAnswered(key) && decisions.get(key).inSample,
  );
  const reached = new Set(sample.slice(0, lastAnswered + 1));
  for (const [key, decision] of decisions) {
    if (decision.random && decision.choice === SKIP) reached.add(key);
  }
  return [...reached].filter((key) => !isAnswered(key));
}

// A spreadsheet must not run a label as a formula. This is escape_formula of spreadsheet.py.
function escapeFormula(text) {
  return FORMULA_START.test(text) && !SIGNED_NUMBER.test(text) ? `'${text}` : text;
}

function labelCell(choice) {
  if (choice === NONE) return data.noneCell;
  return escapeFormula(task.exported(choice));
}

const quoted = (cell) => `"${cell.replaceAll('"', '""')}"`;

function exportedLines(decisions) {
  const lines = [BYTE_ORDER_MARK + HEADER];
  function addLines(key, label, sample) {
    const time = new Date(decisions.get(key)?.at ?? readRecord(key)?.at ?? 0).toISOString();
    for (const id of idsOf.get(key)) {
      lines.push([quoted(id), label, sample, key, quoted(data.madeFor), time].join(","));
    }
  }

  // A blank random row counts as passed over only if it stands above a filled one.
  const hasRandomAnswer = [...decisions.values()].some(isRandomAnswer);
  const passed = new Set(hasRandomAnswer ? passedOver(decisions) : []);
  for (const key of passed) addLines(key, "", "random");
  for (const [key, { choice, random }] of decisions) {
    if (isLabel(choice)) addLines(key, quoted(labelCell(choice)), random ? "random" : "chosen");
    else if (!passed.has(key)) addLines(key, "", "skipped");
  }
  for (const key of withdrawnKeys()) addLines(key, "", "withdrawn");
  return lines;
}

export function download() {
  const decisions = allDecisions();
  const file = new Blob([exportedLines(decisions).join("\n"), "\n"], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: data.exportName }).click();
  markExported(decisions.keys());
}
