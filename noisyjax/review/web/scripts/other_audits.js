// Decisions on the same examples that this browser holds from other audits. They may answer another
// question, so the page offers them to the reader, and uses none unasked.
import { isLabel, NONE } from "./choices.js";
import { data } from "./dom.js";
import { upgradeRecord } from "./migrate.js";
import { idsOf, recordedDecision } from "./records.js";
import {
  readRecord,
  recall,
  recordedKeys,
  remember,
  storedQuestions,
  writeRecord,
} from "./store.js";
import { task } from "./tasks.js";

// For each other audit, the time of the latest record about which the reader has been asked.
const ASKED_ITEM = `noisyjax-asked-${data.question}`;

function isValidHere(choice) {
  if (choice === NONE) return task.noLabel === NONE;
  return isLabel(choice) && task.isValid(choice);
}

// Returns {key, record} for each of that question's records that could fill a gap in this audit.
function usableRecords(question, newerThan) {
  const usable = [];
  for (const key of recordedKeys(question)) {
    if (!idsOf.has(key) || isLabel(recordedDecision(key)?.choice)) continue;
    const record = upgradeRecord(readRecord(key, question));
    if (isValidHere(record?.choice) && record.at > newerThan) usable.push({ key, record });
  }
  return usable;
}

// Returns the first audit about which the reader has not been asked since its last decision.
export function waitingOffer() {
  const askedUpTo = recall(ASKED_ITEM) ?? {};
  for (const { id, title } of storedQuestions()) {
    if (id === data.question) continue;
    const records = usableRecords(id, askedUpTo[id] ?? 0);
    if (records.length > 0) return { id, title, records };
  }
  return null;
}

// Copies the offered records if they are accepted. The other audit keeps its own either way.
export function answerOffer(isAccepted) {
  const offer = waitingOffer();
  if (!offer) return;
  let latestTime = 0;
  for (const { key, record } of offer.records) {
    latestTime = Math.max(latestTime, record.at);
    // It may be of other labels, and so is no part of a sample of these.
    if (isAccepted) writeRecord(key, { ...record, blind: undefined });
  }
  remember(ASKED_ITEM, { ...recall(ASKED_ITEM), [offer.id]: latestTime });
}
