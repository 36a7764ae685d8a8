// The review: which row is showing, and what each button and key does.
import { caption, card } from "./card.js";
import { drawDecided } from "./decided.js";
import {
  allDecisions,
  canUndo,
  decide,
  decisionOn,
  isLabel,
  SKIP,
  undo,
  WITHDRAWN,
  withdrawnKeys,
} from "./decisions.js";
import { $, data, element, onSingleClick } from "./dom.js";
import { download, passedOver } from "./export.js";
import { answerOffer, waitingOffer } from "./other_audits.js";
import { pickLabel } from "./picker.js";
import { isAllSaved, recall, remember } from "./store.js";
import { task } from "./tasks.js";

// A mode shows one of the queues, or else the list of decisions.
const ALL_MODES = ["suspects", "spot", "random", "decided"];
const VIEW_ITEM = `noisyjax-view-${data.question}`;
const NO_FILTER = "";
const NO_LABEL_FILTER = "-1";

let view = { mode: "suspects", filter: NO_FILTER };
let place = 0; // In the queue. It equals the queue's length at the end.

const isBlind = () => view.mode === "random";

function isOffered(mode) {
  return mode === "suspects" || mode === "decided" || data.queues[mode]?.length > 0;
}

// A filter keeps the suspects of one class or tag. It is that name's place in the list, as text.
const filterOfName = new Map(data.classes.map((name, index) => [name, String(index)]));

// Returns the filters under which a row can be found.
function filtersOf({ given }) {
  if (given === null) return [NO_LABEL_FILTER];
  return task.namesIn(given).map((name) => filterOfName.get(name));
}

function queue() {
  const rows = (data.queues[view.mode] ?? []).map((row) => data.rows[row]);
  if (view.mode !== "suspects" || view.filter === NO_FILTER) return rows;
  return rows.filter((row) => filtersOf(row).includes(view.filter));
}

// The random sample is judged blind, so what was decided elsewhere does not count there.
function decisionHere(decisions, row) {
  const decision = decisions.get(row.key);
  return isBlind() && !decision?.random ? undefined : decision;
}

function goToUndecided(from) {
  const decisions = allDecisions();
  const rows = queue();
  place = from;
  while (place < rows.length && decisionHere(decisions, rows[place])) place++;
  place = Math.min(place, rows.length);
}

// Changes these fields of the view, and shows its first undecided row.
function show(changes = {}) {
  view = { ...view, ...changes };
  if (!isOffered(view.mode)) view.mode = "suspects";
  remember(VIEW_ITEM, view, "sessionStorage");
  goToUndecided(0);
  draw();
}

// Returns whether half of the example, or half a screen of it, is in the window.
function isInView() {
  const box = ($("review-view").firstElementChild ?? $("review-row")).getBoundingClientRect();
  const visibleHeight = Math.min(box.bottom, innerHeight) - Math.max(box.top, 0);
  return visibleHeight >= Math.min(box.height, innerHeight) / 2;
}

const bringIntoView = () => $("review-card").scrollIntoView({ block: "nearest" });

// Calls `action` with the row that is showing. One that is off the screen is only brought up.
function withRow(action) {
  const row = queue()[place];
  if (row && isInView()) action(row);
  else bringIntoView();
}

function decideAndGoOn(row, choice) {
  decide([row.key], choice, isBlind(), { ...view, key: row.key });
  goToUndecided(place + 1);
  draw();
  bringIntoView();
}

function keepLabel(row) {
  if (row.given !== null) decideAndGoOn(row, row.given);
}

function acceptSuggestion(row) {
  if (!isBlind()) decideAndGoOn(row, row.suggested);
}

function chooseOtherLabel(row) {
  pickLabel(decisionOn(row.key)?.choice, row.given, (choice) => decideAndGoOn(row, choice));
}

function chooseNoClass(row) {
  decideAndGoOn(row, task.noLabel);
}

function changeDecisions(keys, choice) {
  decide(keys, choice, false, view);
  draw();
}

function takeBack() {
  const earlierView = undo();
  if (!earlierView) return;
  show({ mode: earlierView.mode, filter: earlierView.filter });
  const earlierPlace = queue().findIndex((row) => row.key === earlierView.key);
  goTo(earlierPlace < 0 ? place : earlierPlace);
}

function goTo(wantedPlace) {
  place = Math.max(Math.min(wantedPlace, queue().length), 0);
  draw();
  if (view.mode !== "decided") bringIntoView();
}

// `row` is undefined at the end of the queue.
function drawCard(row, decisions) {
  const cellBox = () => $("review-view").querySelector(".scroll:has(.cells):not(:has(blockquote))");
  $("review-place").textContent = row ? `Number ${place + 1}, id` : "";
  $("review-id").textContent = row?.id ?? "";
  if (row) {
    $("review-row").replaceChildren(...caption(row, isBlind(), decisionHere(decisions, row)));
    const scrollTop = cellBox()?.scrollTop; // The next row's cells open at the same columns.
    $("review-view").replaceChildren(...card(row, isBlind()));
    cellBox()?.scrollTo({ top: scrollTop });
  } else {
    $("review-row").textContent =
      "That is the end of this list. Export your decisions, or go back.";
    $("review-view").replaceChildren();
  }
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

function drawNotes(decisions) {
  const notes = [];
  if (!isAllSaved())
    notes.push("This browser does not keep your decisions. Export before you leave.");
  const passedCount = isBlind() ? passedOver(decisions).length : 0;
  if (passedCount > 0) {
    notes.push(`You passed over ${passedCount} of these rows. Each widens the interval.`);
  }
  $("review-note").textContent = notes.join(" ");
  $("review-note").hidden = notes.length === 0;
}

function drawControls(decisions) {
  for (const mode of ALL_MODES)
    $(`review-${mode}`).setAttribute("aria-pressed", view.mode === mode);
  $("review-filter").disabled = view.mode !== "suspects";
  $("review-filter").value = view.mode === "suspects" ? view.filter : NO_FILTER;
  $("review-clear").disabled = decisions.size === 0;
  $("review-export").disabled = decisions.size === 0 && withdrawnKeys().length === 0;
  $("review-undo").disabled = !canUndo();
  $("review-undo-list").disabled = !canUndo();
}

function draw() {
  const decisions = allDecisions();
  const isList = view.mode === "decided";
  drawControls(decisions);
  drawNotes(decisions);
  drawOffer(waitingOffer());
  $("review-card").hidden = isList;
  $("review-made").hidden = !isList;
  if (isList) {
    $("review-count").textContent = `${decisions.size} decisions`;
    drawDecided(decisions, changeDecisions);
  } else {
    const rows = queue();
    const decidedRows = rows.filter((row) => isLabel(decisionHere(decisions, row)?.choice));
    $("review-count").textContent = `${decidedRows.length} of ${rows.length} decided`;
    drawCard(rows[place], decisions);
  }
}

// What each button does, by the end of its id. The second click of a double click must not repeat
// one of these.
const singleActions = {
  keep: () => withRow(keepLabel),
  accept: () => withRow(acceptSuggestion),
  other: () => withRow(chooseOtherLabel),
  none: () => withRow(chooseNoClass),
  skip: () => withRow((row) => decideAndGoOn(row, SKIP)),
  clear: () => $("review-confirm").showModal(),
  export: () => {
    if (!$("review-export").disabled) download();
  },
  carry: () => {
    answerOffer(true);
    show();
  },
  discard: () => {
    answerOffer(false);
    show();
  },
};
const repeatableActions = {
  undo: takeBack,
  "undo-list": takeBack,
  previous: () => goTo(place - 1),
  next: () => goTo(place + 1),
  suspects: () => show({ mode: "suspects" }),
  spot: () => show({ mode: "spot" }),
  random: () => show({ mode: "random" }),
  decided: () => show({ mode: "decided" }),
  "clear-no": () => $("review-confirm").close(),
  "clear-yes": () => {
    $("review-confirm").close();
    changeDecisions([...allDecisions().keys()], WITHDRAWN);
  },
};
const shortcuts = new Map([
  ["k", singleActions.keep],
  ["a", singleActions.accept],
  ["r", singleActions.other],
  ["n", singleActions.none],
  ["s", singleActions.skip],
  ["e", singleActions.export],
  ["u", takeBack],
  ["m", () => show({ mode: isBlind() ? "suspects" : "random" })],
  ["arrowleft", repeatableActions.previous],
  ["arrowright", repeatableActions.next],
]);

function onKeyDown(event) {
  const key = event.key.toLowerCase();
  // A letter that is held down would go on deciding, as would Enter on a button.
  const isHeldLetter = event.repeat && key.length === 1;
  const isHeldEnter = event.repeat && key === "enter";
  const isOnButton = event.target.matches("#review button");
  if (isOnButton && (isHeldLetter || isHeldEnter)) event.preventDefault();
  if (isHeldLetter || event.defaultPrevented || !shortcuts.has(key)) return;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  // Dialogs and menus take all keys for themselves, and a box that scrolls takes the arrows.
  if (event.target.closest("dialog[open], select")) return;
  if (key.startsWith("arrow") && event.target.matches(".scroll")) return;
  event.preventDefault();
  shortcuts.get(key)();
}

function listen() {
  for (const [name, action] of Object.entries(singleActions)) {
    onSingleClick($(`review-${name}`), action);
  }
  for (const [name, action] of Object.entries(repeatableActions)) {
    $(`review-${name}`).addEventListener("click", action);
  }
  $("review-filter").addEventListener("change", ({ target }) => {
    target.blur();
    show({ filter: target.value });
  });
  document.addEventListener("keydown", onKeyDown);
  addEventListener("storage", draw); // Another tab has decided something.
}

function start() {
  const usefulFilters = new Set(data.queues.suspects.flatMap((row) => filtersOf(data.rows[row])));
  for (const [name, filter] of [["(no label)", NO_LABEL_FILTER], ...filterOfName]) {
    if (usefulFilters.has(filter))
      $("review-filter").append(element("option", { value: filter }, name));
  }
  $("review-spot").hidden = !isOffered("spot");
  view = recall(VIEW_ITEM, "sessionStorage") ?? view;
  if (!usefulFilters.has(view.filter)) view.filter = NO_FILTER;
  listen();
  show();
}

start();
