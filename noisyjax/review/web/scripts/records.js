// The decisions of report.html: the records in this browser, merged with those that the audit was
// given, which are called "filed" here.
//
// A record has these fields:
//   choice    What the person chose.
//   at        When, in milliseconds since 1970.
//   past      The choices that this one replaced.
//   exported  Whether this choice has been exported.
//   sent      Whether one of the past choices was exported.
//   version   The version of the data's labels at that time.
import { WITHDRAWN } from "./choices.js";
import { data } from "./dom.js";
import { wasInRandomSample } from "./migrate.js";
import { readRecord, recordedKeys, writeRecord } from "./store.js";

const filedDecisions = new Map(data.verified);

// The ids of each key. Copies of one photo share a key, and so a decision.
export const idsOf = new Map();
for (const [place, key] of (data.keys ?? []).entries()) {
  if (!idsOf.has(key)) idsOf.set(key, []);
  idsOf.get(key).push(data.ids[place]);
}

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

// Returns how the row came to be checked, in the words of an export's column `sample`.
function sampleOf(record, filed) {
  if (filed) return filed.sample;
  if (wasInRandomSample(record)) return "random";
  return record.version === data.version ? "queue" : "chosen";
}

// Returns the decision that stands on an example, or null.
export function recordedDecision(key) {
  const record = readRecord(key);
  const filed = filedDecisions.get(key);
  const latest = recordWins(record, filed) ? record : filed;
  if (latest?.choice === undefined || latest.choice === WITHDRAWN) return null;
  return {
    choice: latest.choice,
    at: latest.at,
    sample: sampleOf(record, filed),
    isFiled: latest.choice === filed?.choice,
  };
}

const recordedKeysOfThisData = () => recordedKeys().filter((key) => idsOf.has(key));

// Returns a Map from each key to its decision, the oldest first.
export function recordedDecisions() {
  const entries = [];
  for (const key of new Set([...filedDecisions.keys(), ...recordedKeysOfThisData()])) {
    const decision = recordedDecision(key);
    if (decision) entries.push([key, decision]);
  }
  entries.sort(([, first], [, second]) => first.at - second.at);
  return new Map(entries);
}

// Returns the keys that have no decision now, although an audit's folder may hold one.
export function withdrawnKeys() {
  const mayBeInFolder = (key) => filedDecisions.has(key) || readRecord(key)?.sent;
  return recordedKeysOfThisData().filter((key) => !recordedDecision(key) && mayBeInFolder(key));
}

export function recordChoice(key, choice) {
  const old = readRecord(key);
  const filed = filedDecisions.get(key);
  const earlierChoices = new Set([...(old?.past ?? []), old?.choice, filed?.choice]);
  earlierChoices.delete(undefined);
  earlierChoices.delete(choice);

  // Another computer's clock may be ahead of this one's.
  const latestTime = Math.max(filed?.at ?? 0, old?.at ?? 0);
  writeRecord(key, {
    ...old,
    choice,
    past: [...earlierChoices],
    exported: false,
    version: data.version,
    sent: Boolean(old?.sent || old?.exported),
    at: Math.max(Date.now(), latestTime + 1),
  });
}

export function markExported(keys) {
  for (const key of keys) {
    const record = readRecord(key);
    if (record && record.choice === recordedDecision(key)?.choice) {
      writeRecord(key, { ...record, exported: true });
    }
  }
}
