// The file of verified rows, which the next audit reads.
import { isLabel, NONE } from "./choices.js";
import { data, element } from "./dom.js";
import { idsOf, markExported, recordedDecisions, withdrawnKeys } from "./records.js";
import { readRecord } from "./store.js";
import { task } from "./tasks.js";

const BYTE_ORDER_MARK = "\ufeff"; // It tells a spreadsheet that the file is UTF-8.
const HEADER = "id,label,sample,fingerprint,made_for,decided_at";
const FORMULA_START = /^'*[=+\-@\t\r]/;
const SIGNED_NUMBER = /^[+-](\d+[.,]?\d*|\.\d+)(e[+-]?\d+)?$/i;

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

  // The skips go first, since a blank random row counts only if it stands above a filled one.
  for (const [key, { choice, sample }] of decisions) {
    if (!isLabel(choice)) addLines(key, "", sample === "random" ? "random" : "skipped");
  }
  for (const [key, { choice, sample }] of decisions) {
    if (isLabel(choice)) addLines(key, quoted(labelCell(choice)), sample);
  }
  for (const key of withdrawnKeys()) addLines(key, "", "withdrawn");
  return lines;
}

export function download() {
  const decisions = recordedDecisions();
  const file = new Blob([exportedLines(decisions).join("\n"), "\n"], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: data.exportName }).click();
  markExported(decisions.keys());
}
