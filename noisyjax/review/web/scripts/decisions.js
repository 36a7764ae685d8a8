// The decisions: the records in this browser, merged with those that the audit was given through
// --verified, which are called "filed" here.
//
// A choice is a label as text, NONE, SKIP or WITHDRAWN. A record has these fields:
//   choice    What the person chose.
//   at        When, in milliseconds since 1970.
//   past      The choices that this one replaced.
//   exported  Whether this choice has been exported.
//   sent      Whether one of the past choices was exported.
//   version   The version of the data's labels at that time.
//   blind     Set if the row was judged or skipped in the random sample, without the model's
//             opinion. It has hashes of that `sample`, of all rows (`population`) and of their
//             labels (`version`).
import { data } from "./dom.js";
import { sampledVersion } from "./migrate.js";
import { readRecord, recall, recordedKeys, remember, writeRecord } from "./store.js";

export const NONE = -1; // The example belongs to no class.
export const SKIP = -2;
export const WITHDRAWN = -3;
const MAX_UNDO_STEPS = 200;
const UNDO_ITEM = `noisyjax-undo-${data.question}`;

const filedDecisions = new Map(data.verified);

// The ids of each key. Copies of one photo share a key, and so a decision.
export const idsOf = new Map();
for (const [place, key] of data.keys.entries()) {
  if (!idsOf.has(key)) idsOf.set(key, []);
  idsOf.get(key).push(data.ids[place]);
}

export const isLabel = (choice) => typeof choice === "string" || choice === NONE;

// Returns whether the browser's record counts, and not the filed decision. Either may be missing.
function recordWins(record, filed) {
  if (!record) return false;
  if (!filed) return true;
  // Of equal times the file's counts, since it is an export that was edited.
  if (filed.at) return record.at > filed.at;
  // With no time, the file outranks a record that it may have been made from, unless the record
  // has moved on since.
  return !record.exported || record.past.includes(filed.choice);
}

// Once labels have been corrected or rows added, a row is no longer of a sample of the data.
function isSampleOfTodaysData(blind) {
  return blind?.population === data.population && sampledVersion(blind) === data.version;
}

// Returns the decision that stands on an example, or null.
export function decisionOn(key) {
  const record = readRecord(key);
  const filed = filedDecisions.get(key);
  const latest = recordWins(record, filed) ? record : filed;
  if (latest?.choice === undefined || latest.choice === WITHDRAWN) return null;
  return {
    choice: latest.choice,
    at: latest.at,
    random: Boolean(filed?.random) || isSampleOfTodaysData(record?.blind),
    inSample: record?.blind?.sample === data.sample, // In this page's sample, not another seed's.
    isFiled: latest.choice === filed?.choice,
  };
}

const recordedKeysOfThisData = () => recordedKeys().filter((key) => idsOf.has(key));

// Returns a Map from each key to its decision, the oldest first.
export function allDecisions() {
  const entries = [];
  for (const key of new Set([...filedDecisions.keys(), ...recordedKeysOfThisData()])) {
    const decision = decisionOn(key);
    if (decision) entries.push([key, decision]);
  }
  entries.sort(([, first], [, second]) => first.at - second.at);
  return new Map(entries);
}

// Returns the keys that have no decision now, although an audit's folder may hold one.
export function withdrawnKeys() {
  const mayBeInFolder = (key) => filedDecisions.has(key) || readRecord(key)?.sent;
  return recordedKeysOfThisData().filter((key) => !decisionOn(key) && mayBeInFolder(key));
}

function newRecord(key, choice, isBlind) {
  const old = readRecord(key);
  const filed = filedDecisions.get(key);
  const earlierChoices = new Set([...(old?.past ?? []), old?.choice, filed?.choice]);
  earlierChoices.delete(undefined);
  earlierChoices.delete(choice);

  let blind;
  if (isBlind) blind = { sample: data.sample, population: data.population, version: data.version };
  else if (choice !== WITHDRAWN) blind = old?.blind;

  // Another computer's clock may be ahead of this one's.
  const latestTime = Math.max(filed?.at ?? 0, old?.at ?? 0);
  return {
    choice,
    past: [...earlierChoices],
    exported: false,
    version: data.version,
    sent: Boolean(old?.sent || old?.exported),
    at: Math.max(Date.now(), latestTime + 1),
    blind,
  };
}

const undoSteps = () => recall(UNDO_ITEM, "sessionStorage") ?? [];
export const canUndo = () => undoSteps().length > 0;

// Records one choice for these keys, as one step for undo. `view` says where the reader was.
export function decide(keys, choice, isBlind, view) {
  const changes = [];
  for (const key of keys) {
    const before = { choice: decisionOn(key)?.choice ?? WITHDRAWN, blind: readRecord(key)?.blind };
    // Skipping a row that has been judged must not lose that judgement.
    if (choice === SKIP && isLabel(before.choice)) continue;
    const after = newRecord(key, choice, isBlind);
    writeRecord(key, after);
    changes.push([key, before, after]);
  }
  const steps = [...undoSteps(), { changes, view }];
  remember(UNDO_ITEM, steps.slice(-MAX_UNDO_STEPS), "sessionStorage");
}

// Takes back this tab's last step, except where another tab has decided since. Returns its view.
export function undo() {
  const steps = undoSteps();
  const last = steps.pop();
  if (!last) return null;
  remember(UNDO_ITEM, steps, "sessionStorage");
  for (const [key, before, after] of last.changes) {
    if (!after || readRecord(key)?.choice !== after.choice) continue;
    writeRecord(key, { ...newRecord(key, before.choice, false), blind: before.blind });
  }
  return last.view;
}

export function markExported(keys) {
  for (const key of keys) {
    const record = readRecord(key);
    if (record && record.choice === decisionOn(key)?.choice) {
      writeRecord(key, { ...record, exported: true });
    }
  }
}
