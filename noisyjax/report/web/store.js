// What this browser remembers. Each example has an item of its own under a hash of its content, so
// that tabs never overwrite each other's decisions, and a decision never reaches another example.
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

export const readRecord = (key) => recall(PREFIX + key);
export const writeRecord = (key, record) => remember(PREFIX + key, record);

export function recordedKeys() {
  let names = [];
  try {
    names = Object.keys(localStorage);
  } catch {
    // Only the unsaved ones remain.
  }
  const ours = [...names, ...unsaved.keys()].filter((name) => name.startsWith(PREFIX));
  return ours.map((name) => name.slice(PREFIX.length));
}
