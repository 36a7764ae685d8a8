// What this browser remembers. Each example has an item of its own under a hash of its content, so
// that tabs never overwrite each other's decisions, and a decision never reaches another example.
import { data } from "./dom.js";

const PREFIX = "noisyjax-review-2:";
const unsaved = new Map(); // What the browser refused to keep.

export const isKept = () => unsaved.size === 0;

export function recall(name, storage = "localStorage") {
  if (unsaved.has(name)) return unsaved.get(name);
  try {
    return JSON.parse(window[storage].getItem(name));
  } catch {
    return null;
  }
}

export function remember(name, value, storage = "localStorage") {
  try {
    if (value === null) window[storage].removeItem(name);
    else window[storage].setItem(name, JSON.stringify(value));
    unsaved.delete(name);
  } catch {
    unsaved.set(name, value);
  }
}

// The same example may be reviewed under several lists of classes, each with a record of its own.
const LISTS = "noisyjax-class-lists";
export const readRecord = (key, list = data.classesKey) => recall(`${PREFIX}${key}:${list}`);
export const otherRecords = (key) =>
  (recall(LISTS) ?? [])
    .map((list) => list !== data.classesKey && readRecord(key, list))
    .filter(Boolean);

export function writeRecord(key, record) {
  const lists = recall(LISTS) ?? [];
  if (!lists.includes(data.classesKey)) remember(LISTS, [...lists, data.classesKey]);
  remember(`${PREFIX}${key}:${data.classesKey}`, record);
}

export function recordedKeys() {
  let names = [];
  try {
    names = Object.keys(localStorage);
  } catch {
    // Only the unsaved ones remain.
  }
  const ours = [...names, ...unsaved.keys()].filter((name) => name.startsWith(PREFIX));
  return ours.map((name) => name.split(":")[1]);
}
