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

// The same example may be reviewed for several questions, each with a record of its own.
const QUESTIONS = "noisyjax-class-lists";
const titleName = (id) => `noisyjax-title-${id}`;
export const questions = () =>
  (recall(QUESTIONS) ?? []).map((id) => ({ id, title: recall(titleName(id)) }));
export const readRecord = (key, question = data.question) => recall(`${PREFIX}${key}:${question}`);

export function writeRecord(key, record) {
  const known = recall(QUESTIONS) ?? [];
  if (!known.includes(data.question)) {
    remember(QUESTIONS, [data.question, ...known]);
    remember(titleName(data.question), data.title);
  }
  remember(`${PREFIX}${key}:${data.question}`, record);
}

export function recordedKeys(question = data.question) {
  let names = [];
  try {
    names = Object.keys(localStorage);
  } catch {
    // Only the unsaved ones remain.
  }
  const isOurs = (name) => name.startsWith(PREFIX) && name.endsWith(`:${question}`);
  return [...names, ...unsaved.keys()].filter(isOurs).map((name) => name.split(":")[1]);
}
