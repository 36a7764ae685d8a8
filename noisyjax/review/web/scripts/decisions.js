// The decisions: those in this browser, merged with those that came back through --verified.
//
// A choice is a label as text, NONE, SKIP or WITHDRAWN. A record is
// {choice, past, exported, version, sent, at, blind}. `past` lists the choices that it replaced, and `sent`
// says that one of those was exported. `at` is its time. If the row was judged or skipped without
// the model's opinion, `blind` names the random sample, and the rows and labels that it was of.
import { data } from "./dom.js";
import { readRecord, recall, recordedKeys, remember, writeRecord } from "./store.js";

export const [NONE, SKIP, WITHDRAWN] = [-1, -2, -3];
const MOST_UNDONE = 200;
const undoName = `noisyjax-undo-${data.question}`;

const verified = new Map(data.verified);

// Copies of one photo share a key, and so a decision.
export const idsOf = new Map();
for (const [place, key] of data.keys.entries()) {
  idsOf.set(key, [...(idsOf.get(key) ?? []), data.ids[place]]);
}

export const isLabel = (choice) => typeof choice === "string" || choice === NONE;

// Of equal times the file's counts, since it is an export that was edited. With no time, the file
// outranks a record that it may have been made from, unless the record has moved on since.
function isNewer(record, filed) {
  if (!record || !filed) return Boolean(record);
  if (filed.at) return record.at > filed.at;
  return !record.exported || record.past.includes(filed.choice);
}

// Once labels have been corrected or rows added, a row is no longer of a sample of the data.
function isOfTheseLabels(blind) {
  return blind?.population === data.population && (blind.version ?? data.version) === data.version;
}

export function decisionOn(key) {
  const [record, filed] = [readRecord(key), verified.get(key)];
  const { choice, at } = isNewer(record, filed) ? record : (filed ?? {});
  if (choice === undefined || choice === WITHDRAWN) return null;
  return {
    choice,
    at,
    random: Boolean(filed?.random) || isOfTheseLabels(record?.blind),
    inSample: record?.blind?.sample === data.sample,
    isFiled: choice === filed?.choice,
  };
}

export function allDecisions() {
  const keys = new Set([...verified.keys(), ...recordedKeys().filter((key) => idsOf.has(key))]);
  const found = [...keys].map((key) => [key, decisionOn(key)]).filter(([, decision]) => decision);
  return new Map(found.sort(([, a], [, b]) => a.at - b.at));
}

// The rows that have no decision now, although an audit's folder may hold one.
export const withdrawn = () =>
  recordedKeys().filter(
    (key) => idsOf.has(key) && !decisionOn(key) && (verified.has(key) || readRecord(key)?.sent),
  );

function recordFor(key, choice, blind) {
  const record = readRecord(key);
  const past = [...(record?.past ?? []), record?.choice, verified.get(key)?.choice];
  const sample = { sample: data.sample, population: data.population, version: data.version };
  const kept = choice === WITHDRAWN ? undefined : record?.blind;
  return {
    choice,
    past: [...new Set(past)].filter((old) => old !== undefined && old !== choice),
    exported: false,
    version: data.version,
    sent: Boolean(record?.sent || record?.exported),
    // Another computer's clock may be ahead of this one's.
    at: Math.max(Date.now(), (verified.get(key)?.at ?? 0) + 1, (record?.at ?? 0) + 1),
    blind: blind ? sample : kept,
  };
}

// One step for undo. `view` says where the reader was.
export function decide(keys, choice, blind, view) {
  const changes = keys.map((key) => {
    const before = { choice: decisionOn(key)?.choice ?? WITHDRAWN, blind: readRecord(key)?.blind };
    // Skipping a row that has been judged must not lose that judgement.
    const stays = choice === SKIP && isLabel(before.choice);
    return [key, before, stays ? null : recordFor(key, choice, blind)];
  });
  for (const [key, , after] of changes) if (after) writeRecord(key, after);
  remember(undoName, [...steps(), { changes, view }].slice(-MOST_UNDONE), "sessionStorage");
}

const steps = () => recall(undoName, "sessionStorage") ?? [];
export const canUndo = () => steps().length > 0;

// Takes back this tab's last step, except where another tab has decided since. Returns its view.
export function undo() {
  const last = steps().at(-1);
  if (!last) return null;
  remember(undoName, steps().slice(0, -1), "sessionStorage");
  for (const [key, before, after] of last.changes) {
    if (!after || readRecord(key)?.choice !== after.choice) continue;
    writeRecord(key, { ...recordFor(key, before.choice, false), blind: before.blind });
  }
  return last.view;
}

export function markExported(keys) {
  for (const key of keys) {
    const record = readRecord(key);
    if (record && record.choice === decisionOn(key)?.choice)
      writeRecord(key, { ...record, exported: true });
  }
}
