// Decisions on the same examples that this browser holds from other audits. They may answer another
// question, so the reader is asked before any is used.
import { decisionOn, idsOf, isLabel, NONE } from "./decisions.js";
import { data, tagsIn } from "./dom.js";
import { questions, readRecord, recall, recordedKeys, remember, writeRecord } from "./store.js";

const answersName = `noisyjax-asked-${data.question}`;
const known = new Set(data.classes);
const isUsable = (choice) =>
  choice === NONE
    ? data.task !== "tags"
    : isLabel(choice) &&
      {
        classes: () => known.has(choice),
        tags: () => tagsIn(choice).every((tag) => known.has(tag)),
        number: () => Number.isFinite(Number(choice)),
      }[data.task]();

// A record with no version is of 0.3.0, which read 1.411 € as 1.411, and per cents inexactly.
function asReadToday(record) {
  if (data.task !== "number" || typeof record?.choice !== "string" || record.version) return record;
  const { thousands, whole, per_cent } = data.numberForm;
  if (thousands === "." && whole) return null;
  if (!per_cent) return record;
  return { ...record, choice: String(Number(Number(record.choice).toPrecision(15))) };
}

// The first audit about which the reader has not been asked since its last decision.
export function waitingOffer() {
  const asked = recall(answersName) ?? {};
  for (const { id, title } of questions().filter(({ id }) => id !== data.question)) {
    const records = recordedKeys(id)
      .filter((key) => idsOf.has(key) && !isLabel(decisionOn(key)?.choice))
      .map((key) => [key, asReadToday(readRecord(key, id))])
      .filter(([, record]) => isUsable(record?.choice) && record.at > (asked[id] ?? 0));
    if (records.length) return { id, title, records };
  }
  return null;
}

// The other audit keeps its own decisions either way.
export function answerOffer(use) {
  const offer = waitingOffer();
  if (!offer) return;
  for (const [key, record] of use ? offer.records : []) {
    const blind = record.blind?.version === data.version ? record.blind : undefined;
    writeRecord(key, { ...record, blind });
  }
  const latest = offer.records.reduce((at, [, record]) => Math.max(at, record.at), 0);
  remember(answersName, { ...recall(answersName), [offer.id]: latest });
}
