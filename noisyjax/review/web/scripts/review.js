// The review: which row is showing, and what each button and key does.
import { caption, card } from "./card.js";
import { drawDecided } from "./decided.js";
import {
  allDecisions,
  canUndo,
  decide,
  decisionOn,
  isLabel,
  NONE,
  SKIP,
  undo,
  WITHDRAWN,
  withdrawn,
} from "./decisions.js";
import { $, data, element, onSingleClick, tagsIn } from "./dom.js";
import { download, passedOver } from "./export.js";
import { answerOffer, waitingOffer } from "./others.js";
import { pickLabel } from "./picker.js";
import { isKept, recall, remember } from "./store.js";

const MODES = ["suspects", "spot", "random"].filter(
  (mode) => mode === "suspects" || data.queues[mode].length,
);
const viewName = `noisyjax-view-${data.question}`;
let view = { mode: "suspects", filter: "" };
let place = 0;

const isBlind = () => view.mode === "random";

// The places in the list of classes or tags under which a row can be found, or -1 for no label.
const placeOf = new Map(data.classes.map((name, k) => [name, String(k)]));
function filtersOf({ given }) {
  if (given === null) return ["-1"];
  return (data.task === "tags" ? tagsIn(given) : [given]).map((name) => placeOf.get(name));
}

function queue() {
  const rows = (data.queues[view.mode] ?? []).map((row) => data.rows[row]);
  const isFiltered = view.mode === "suspects" && view.filter !== "";
  return isFiltered ? rows.filter((row) => filtersOf(row).includes(view.filter)) : rows;
}

// The random sample is judged blind, so what was decided elsewhere does not count there.
function decisionHere(decisions, row) {
  const decision = decisions.get(row.key);
  return isBlind() && !decision?.random ? undefined : decision;
}

function goToUndecided(from) {
  const [decisions, rows] = [allDecisions(), queue()];
  const next = rows.findIndex((row, i) => i >= from && !decisionHere(decisions, row));
  place = next < 0 ? rows.length : next;
}

function show(change) {
  view = { ...view, ...change };
  if (![...MODES, "decided"].includes(view.mode)) view.mode = "suspects";
  remember(viewName, view, "sessionStorage");
  goToUndecided(0);
  draw();
}

// Whether the middle of the example, or half a screen of it, is in the window.
function isInView() {
  const box = ($("review-view").firstElementChild ?? $("review-row")).getBoundingClientRect();
  const seen = Math.min(box.bottom, innerHeight) - Math.max(box.top, 0);
  return seen >= Math.min(box.height, innerHeight) / 2;
}

const bringIntoView = () => $("review-card").scrollIntoView({ block: "nearest" });

// Calls `action` with the row that is showing. One that is off the screen is first brought up.
function withRow(action) {
  const row = queue()[place];
  if (row && isInView()) action(row);
  else bringIntoView();
}

function settle(row, choice) {
  if (choice === undefined) return;
  decide([row.key], choice, isBlind(), { ...view, key: row.key });
  goToUndecided(place + 1);
  draw();
  bringIntoView();
}

function change(keys, choice) {
  decide(keys, choice, false, view);
  draw();
}

function takeBack() {
  const last = undo();
  if (!last) return;
  show({ mode: last.mode, filter: last.filter });
  const found = queue().findIndex((row) => row.key === last.key);
  move(found < 0 ? 0 : found - place);
}

function move(by) {
  place = Math.max(Math.min(place + by, queue().length), 0);
  draw();
  if (view.mode !== "decided") bringIntoView();
}

function drawCard(row, decisions) {
  $("review-place").textContent = row ? `Number ${place + 1}, id` : "";
  $("review-id").textContent = row?.id ?? "";
  const end = ["That is the end of this list. Export your decisions, or go back."];
  $("review-row").replaceChildren(
    ...(row ? caption(row, isBlind(), decisionHere(decisions, row)) : end),
  );
  const cells = () => $("review-view").querySelector(".scroll:has(.cells):not(:has(blockquote))");
  const top = cells()?.scrollTop;
  $("review-view").replaceChildren(...(row ? card(row, isBlind()) : []));
  cells()?.scrollTo({ top });
  for (const name of ["other", "none", "skip", "next"]) $(`review-${name}`).disabled = !row;
  $("review-keep").disabled = !row || row.given === null;
  $("review-accept").disabled = !row || isBlind();
  $("review-accept-words").textContent =
    row?.predicted && !isBlind() ? "Use the prediction" : "Accept the suggestion";
  $("review-previous").disabled = place === 0;
}

function drawOffer(offer) {
  $("review-offer").hidden = !offer;
  if (!offer) return;
  const source = offer.title ? `an audit of ${offer.title}` : "an earlier audit";
  $("review-offer-text").textContent =
    `This browser holds ${offer.records.length} decisions on these examples from ${source}.`;
}

function draw() {
  const [rows, decisions, isList] = [queue(), allDecisions(), view.mode === "decided"];
  const holes = isBlind() ? passedOver(decisions).length : 0;
  const notes = [
    !isKept() && "This browser does not keep your decisions. Export before you leave.",
    holes && `You passed over ${holes} of these rows. Each widens the interval.`,
  ].filter(Boolean);
  const done = rows.filter((row) => isLabel(decisionHere(decisions, row)?.choice)).length;

  for (const mode of ["suspects", "spot", "random", "decided"]) {
    $(`review-${mode}`).setAttribute("aria-pressed", view.mode === mode);
  }
  $("review-filter").disabled = view.mode !== "suspects";
  $("review-filter").value = view.mode === "suspects" ? view.filter : "";
  $("review-clear").disabled = !decisions.size;
  $("review-export").disabled = !decisions.size && !withdrawn().length;
  $("review-undo").disabled = $("review-undo-list").disabled = !canUndo();
  $("review-count").textContent = isList
    ? `${decisions.size} decisions`
    : `${done} of ${rows.length} decided`;
  $("review-note").textContent = notes.join(" ");
  $("review-note").hidden = !notes.length;
  drawOffer(waitingOffer());
  [$("review-card").hidden, $("review-made").hidden] = [isList, !isList];
  if (isList) drawDecided(decisions, change);
  else drawCard(rows[place], decisions);
}

const deciding = {
  keep: () => withRow((row) => settle(row, row.given ?? undefined)),
  accept: () => withRow((row) => settle(row, isBlind() ? undefined : row.suggested)),
  other: () =>
    withRow((row) =>
      pickLabel(decisionOn(row.key)?.choice, row.given, (choice) => settle(row, choice)),
    ),
  none: () => withRow((row) => settle(row, data.task === "tags" ? "" : NONE)),
  skip: () => withRow((row) => settle(row, SKIP)),
  clear: () => $("review-confirm").showModal(),
  export: () => $("review-export").disabled || download(),
  carry: () => show(answerOffer(true)),
  discard: () => show(answerOffer(false)),
};
const repeatable = {
  undo: takeBack,
  "undo-list": takeBack,
  previous: () => move(-1),
  next: () => move(1),
  suspects: () => show({ mode: "suspects" }),
  spot: () => show({ mode: "spot" }),
  random: () => show({ mode: "random" }),
  decided: () => show({ mode: "decided" }),
  "clear-no": () => $("review-confirm").close(),
  "clear-yes": () => {
    $("review-confirm").close();
    change([...allDecisions().keys()], WITHDRAWN);
  },
};
const shortcuts = new Map(
  Object.entries({
    k: deciding.keep,
    a: deciding.accept,
    r: deciding.other,
    n: deciding.none,
    s: deciding.skip,
    e: deciding.export,
    u: takeBack,
    m: () => show({ mode: isBlind() ? "suspects" : "random" }),
    arrowleft: repeatable.previous,
    arrowright: repeatable.next,
  }),
);

for (const [name, action] of Object.entries(deciding)) onSingleClick($(`review-${name}`), action);
for (const [name, action] of Object.entries(repeatable))
  $(`review-${name}`).addEventListener("click", action);
$("review-filter").addEventListener("change", ({ target }) => {
  target.blur();
  show({ filter: target.value });
});
document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const isOurs = event.target.closest("#review") && event.target.matches("button");
  // A key that is held down would go on deciding, as would Enter on a button.
  if (event.repeat && (key.length === 1 || key === "enter") && isOurs) event.preventDefault();
  if (event.ctrlKey || event.metaKey || event.altKey || (event.repeat && key.length === 1)) return;
  if (event.defaultPrevented || event.target.closest("dialog[open], select") || !shortcuts.has(key))
    return;
  if (key.startsWith("arrow") && event.target.matches(".scroll")) return;
  event.preventDefault();
  shortcuts.get(key)();
});
addEventListener("storage", draw); // Another tab has decided something.

const suspected = new Set(data.queues.suspects.flatMap((row) => filtersOf(data.rows[row])));
for (const [k, name] of [[-1, "(no label)"], ...data.classes.entries()]) {
  if (suspected.has(String(k))) $("review-filter").append(element("option", { value: k }, name));
}
$("review-spot").hidden = !MODES.includes("spot");
view = recall(viewName, "sessionStorage") ?? view;
show(suspected.has(view.filter) ? {} : { filter: "" });
