// The file of verified rows, which the next audit reads.
import { allDecisions, idsOf, isLabel, markExported, NONE, SKIP, withdrawn } from "./decisions.js";
import { data, element } from "./dom.js";
import { unambiguousNumber } from "./numbers.js";
import { readRecord } from "./store.js";

const NUMBER = /^[+-](\d+[.,]?\d*|\.\d+)(e[+-]?\d+)?$/i;

// The rows of the random sample that have no label, although a later one has.
export function passedOver(decisions) {
  const keys = data.queues.random.map((row) => data.rows[row].key);
  const isJudged = (key) => decisions.get(key)?.random && isLabel(decisions.get(key).choice);
  const reached = keys.slice(
    0,
    keys.findLastIndex((key) => isJudged(key) && decisions.get(key).inSample) + 1,
  );
  const skipped = [...decisions].filter(([, { choice, random }]) => choice === SKIP && random);
  return [...new Set([...reached, ...skipped.map(([key]) => key)])].filter((key) => !isJudged(key));
}

export function download() {
  const decisions = allDecisions();
  // A spreadsheet must not run a label as a formula.
  const guarded = (text) => (/^'*[=+\-@\t\r]/.test(text) && !NUMBER.test(text) ? `'${text}` : text);
  const cellOf = (choice) => {
    if (choice === NONE) return data.noneCell;
    return guarded(data.task === "number" ? unambiguousNumber(choice) : choice) || data.noTags;
  };
  const quoted = (cell) => `"${cell.replaceAll('"', '""')}"`;
  const lines = ["\ufeffid,label,sample,fingerprint,made_for,decided_at"];
  const add = (key, label, sample) => {
    const at = decisions.get(key)?.at ?? readRecord(key)?.at ?? 0;
    const time = new Date(at).toISOString();
    for (const id of idsOf.get(key)) {
      lines.push([quoted(id), label, sample, key, quoted(data.madeFor), time].join(","));
    }
  };
  // A blank random row counts as passed over only if it stands above a filled one.
  const isSampled = [...decisions.values()].some(({ choice, random }) => random && isLabel(choice));
  const passed = new Set(isSampled ? passedOver(decisions) : []);
  for (const key of passed) add(key, "", "random");
  for (const [key, { choice, random }] of decisions) {
    if (isLabel(choice)) add(key, quoted(cellOf(choice)), random ? "random" : "chosen");
    else if (!passed.has(key)) add(key, "", "skipped");
  }
  for (const key of withdrawn()) add(key, "", "withdrawn");
  const file = new Blob([lines.join("\n"), "\n"], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: data.exportName }).click();
  markExported(decisions.keys());
}
