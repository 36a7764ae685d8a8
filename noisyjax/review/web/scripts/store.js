// What this browser remembers. Each example has an item of its own under its key, a hash of its
// content. So tabs never overwrite each other's decisions, and none reaches another example.
//
// The same example may be reviewed for several questions, such as two columns of labels, and has a
// record for each. records.js describes a record.
import { data } from "./dom.js";

const RECORD_PREFIX = "noisyjax-review-2:";
const QUESTIONS_ITEM = "noisyjax-class-lists";
const recordItem = (key, question) => `${RECORD_PREFIX}${key}:${question}`;
const titleItem = (question) => `noisyjax-title-${question}`;

const unsaved = new Map(); // The items that the browser refused to keep.

export const isAllSaved = () => unsaved.size === 0;

// Returns the item's value, or null.
export function recall(name, storage = "localStorage") {
  if (unsaved.has(name)) return unsaved.get(name);
  try {
    return JSON.parse(window[storage].getItem(name));
  } catch {
    return null;
  }
}

// Sets the item's value. The value null removes it.
export function remember(name, value, storage = "localStorage") {
  try {
    if (value === null) window[storage].removeItem(name);
    else window[storage].setItem(name, JSON.stringify(value));
    unsaved.delete(name);
  } catch {
    unsaved.set(name, value);
  }
}

// Returns {id, title} for each question that has records here, the latest first.
export function storedQuestions() {
  const ids = recall(QUESTIONS_ITEM) ?? [];
  return ids.map((id) => ({ id, title: recall(titleItem(id)) }));
}

export const readRecord = (key, question = data.question) => recall(recordItem(key, question));

export function writeRecord(key, record) {
  const questions = recall(QUESTIONS_ITEM) ?? [];
  if (!questions.includes(data.question)) {
    remember(QUESTIONS_ITEM, [data.question, ...questions]);
    remember(titleItem(data.question), data.title);
  }
  remember(recordItem(key, data.question), record);
}

// Returns the keys of the examples that have a record for this question.
export function recordedKeys(question = data.question) {
  let savedNames = [];
  try {
    savedNames = Object.keys(localStorage);
  } catch {
    // The browser allows no storage, so there are only the unsaved items.
  }
  return [...savedNames, ...unsaved.keys()]
    .filter((name) => name.startsWith(RECORD_PREFIX) && name.endsWith(`:${question}`))
    .map((name) => name.split(":")[1]);
}
