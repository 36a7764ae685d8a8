// The page's data, and how its parts are made. All that the user wrote reaches it as text nodes.
export const $ = (id) => document.getElementById(id);
export const data = JSON.parse($("review-data").textContent);

export const tagsIn = (label) => (label ? label.split(";") : []);

// The names that hold the typed text. The `best` are the exact name alone, or else those that begin
// with the text, or else all.
export function matching(names, typed) {
  const text = typed.trim().toLowerCase();
  const among = (test) => names.filter((name) => test(name.toLowerCase()));
  const ranks = [
    names.filter((name) => name === typed.trim()),
    among((name) => name === text),
    among((name) => name.startsWith(text)),
    among((name) => name.includes(text)),
  ];
  return { best: ranks.find((found) => found.length) ?? [], all: [...new Set(ranks.flat())] };
}

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// The second click of a double click lands on whatever the first one brought up.
const DOUBLE_TAP_MS = 300;
let lastTap = -Infinity;

export function onSingleClick(button, action) {
  button.addEventListener("click", (event) => {
    const tapsAgain = event.pointerType === "touch" && event.timeStamp - lastTap < DOUBLE_TAP_MS;
    if (event.detail > 1 || tapsAgain) return;
    lastTap = event.timeStamp;
    action();
  });
  return button;
}
