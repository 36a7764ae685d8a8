// The page's data, and helpers for making its elements. All text of the user's reaches the page as
// text nodes, never as HTML. page_data.py describes `data`.
export const $ = (id) => document.getElementById(id);
export const data = JSON.parse($("review-data").textContent);

// The filters of the queue. Any other is the place of a class or tag in `data.classes`, as text.
export const NO_FILTER = "";
export const GAPS = "gaps"; // The rows with no label.
export const NEW_ROWS = "new";

export const tagsIn = (label) => (label ? label.split(";") : []);

// Searches names for typed text. Returns `all` that hold the text, the closest first, and the `best`
// of them: those that equal it, or else those that begin with it, or else all.
export function searchNames(names, typed) {
  const text = typed.trim().toLowerCase();
  const tiers = [
    names.filter((name) => name === typed.trim()),
    names.filter((name) => name.toLowerCase() === text),
    names.filter((name) => name.toLowerCase().startsWith(text)),
    names.filter((name) => name.toLowerCase().includes(text)),
  ];
  const best = tiers.find((tier) => tier.length > 0) ?? [];
  const all = [...new Set(tiers.flat())];
  return { best, all };
}

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const bold = (text) => element("b", {}, text);

const DOUBLE_TAP_MS = 300;
let lastTapTime = -Infinity;

// Makes the button call `action`, and returns the button. The second click of a double click is
// ignored, because it would land on whatever the first one brought up.
export function onSingleClick(button, action) {
  button.addEventListener("click", (event) => {
    const isSecondClick = event.detail > 1;
    const isSecondTap =
      event.pointerType === "touch" && event.timeStamp - lastTapTime < DOUBLE_TAP_MS;
    if (isSecondClick || isSecondTap) return;
    lastTapTime = event.timeStamp;
    action();
  });
  return button;
}
