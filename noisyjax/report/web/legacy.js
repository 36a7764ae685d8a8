// Decisions that the first release's page stored: one list, of ids and class numbers.
import { NONE, SKIP } from "./decisions.js";
import { data } from "./dom.js";
import { readRecord, recall, remember, writeRecord } from "./store.js";

const listName = `noisyjax-review-1-${data.legacy.key}`;
const doneName = `${listName}-carried`;

export const waitingLegacy = () => (recall(listName) ?? []).slice(recall(doneName) ?? 0);

// With `use` false they are only set aside. The list itself stays, for the old page.
export function carryLegacy(use) {
  const keyOf = new Map(data.legacy.ids.map((id, place) => [id, data.keys[place]]));
  if (!data.legacy.ids.length)
    for (const [place, id] of data.ids.entries()) keyOf.set(id, data.keys[place]);
  const latest = new Map();
  for (const { id, mode, label } of use ? waitingLegacy() : []) {
    const [key, choice] = [keyOf.get(id), label === null ? SKIP : (data.classes[label] ?? NONE)];
    const before = latest.get(key);
    if (!key || readRecord(key) || (before && choice === SKIP && before.mode !== mode)) continue;
    const past = before ? [...before.past, before.choice].filter((old) => old !== choice) : [];
    latest.set(key, { choice, past, mode, random: before?.random || mode === "random" });
  }
  for (const [key, { choice, past, random }] of latest) {
    const blind = random ? { population: data.population } : undefined;
    writeRecord(key, { choice, past, exported: true, at: 1, blind });
  }
  if (waitingLegacy().length) remember(doneName, recall(listName).length);
}
