// The review: which row is showing, and what each button and key does.
import { caption, card } from "./card.js";
import { SKIP, WITHDRAWN } from "./choices.js";
import { drawDecided, listMore } from "./decided.js";
import { canUndo, decide, source, undo } from "./decisions.js";
import { $, data, element, GAPS, NEW_ROWS, NO_FILTER, onSingleClick } from "./dom.js";
import {
  drawNotices,
  exportDecisions,
  listenForCopies,
  showProblem,
  writeCorrected,
} from "./notices.js";
import { answerOffer } from "./other_audits.js";
import { pickLabel } from "./picker.js";
import { recall, remember } from "./store.js";
import { task } from "./tasks.js";

const VIEW_ITEM = `noisyjax-place-${data.question}`;

let view = { isList: false, filter: NO_FILTER }; // The list is that of the decisions.
let trail = []; // The rows that have been shown in this view, in order.
let place = 0; // In the trail. It equals the trail's length at the end of the queue.
let isBusy = false;

// Runs an action, and draws the page. A key that is pressed meanwhile does nothing, since it would
// land on a row that the reader has not seen.
async function run(action) {
  if (isBusy) return;
  isBusy = true;
  $("review").ariaBusy = "true";
  try {
    await action();
    showProblem(null);
    await draw();
  } catch (error) {
    showProblem(error);
  } finally {
    isBusy = false;
    $("review").ariaBusy = "false";
  }
}

// Shows the row at this place of the trail, or the queue's next row if the trail ends before it.
async function goTo(wantedPlace) {
  if (wantedPlace >= trail.length) {
    const decisions = source.decisions();
    const passedKeys = trail.map((row) => row.key).filter((key) => !decisions.has(key));
    const row = await source.next(view.filter, passedKeys);
    wantedPlace = trail.length;
    if (row) trail.push(row);
  }
  place = Math.max(wantedPlace, 0);
}

// Changes these fields of the view, and starts at its first undecided row.
async function show(changes = {}) {
  const newView = { ...view, ...changes };
  const row = await source.next(newView.filter, []);
  view = newView;
  trail = row ? [row] : [];
  place = 0;
  remember(VIEW_ITEM, view, "sessionStorage");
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
  if (view.isList || isBusy) return;
  if (trail[place] && isInView()) action(trail[place]);
  else bringIntoView();
}

function decideAndGoOn(row, choice) {
  run(async () => {
    await decide([row.key], choice, { ...view, key: row.key });
    const decisions = source.decisions();
    const openPlace = trail.findIndex((later, index) => index > place && !decisions.has(later.key));
    await goTo(openPlace < 0 ? trail.length : openPlace);
    bringIntoView();
  });
}

function keepLabel(row) {
  if (row.given !== null) decideAndGoOn(row, row.given);
}

function takeAlternative(row) {
  const alternative = task.alternative(row);
  if (alternative) decideAndGoOn(row, alternative.label);
}

function chooseOtherLabel(row) {
  const earlierChoice = source.decisions().get(row.key)?.choice;
  pickLabel(earlierChoice, row, (choice) => decideAndGoOn(row, choice));
}

function changeDecisions(keys, choice) {
  run(() => decide(keys, choice, view));
}

async function takeBack() {
  const earlier = await undo();
  if (!earlier) return;
  const isSameView = earlier.isList === view.isList && earlier.filter === view.filter;
  if (!isSameView) await show({ isList: earlier.isList, filter: earlier.filter });
  if (earlier.isList) return;
  if (!trail.some((row) => row.key === earlier.key)) {
    trail.unshift(...(await source.cards([earlier.key])));
  }
  place = trail.findIndex((row) => row.key === earlier.key);
  bringIntoView();
}

function move(steps) {
  if (view.isList) return;
  run(async () => {
    await goTo(place + steps);
    bringIntoView();
  });
}

let drawnRow = null;

// `row` is undefined at the end of the queue.
function drawCard(row, decisions) {
  $("review-id").textContent = row?.id ?? "";
  $("review-place").textContent = row ? "id" : "";
  if (row) $("review-row").replaceChildren(...caption(row, decisions.get(row.key)));
  else $("review-row").textContent = source.endOfQueue;
  if (row !== drawnRow) {
    // The next row's cells open at the same columns.
    const cellBox = () =>
      $("review-view").querySelector(".scroll:has(.cells):not(:has(blockquote))");
    const scrollTop = cellBox()?.scrollTop;
    $("review-view").replaceChildren(...(row ? card(row) : []));
    cellBox()?.scrollTo({ top: scrollTop });
    drawnRow = row;
  }

  const alternative = row && task.alternative(row);
  $("review-accept").disabled = !alternative;
  $("review-accept-words").textContent = alternative?.words ?? "No other label on offer";
  for (const name of ["other", "none", "skip", "next"]) $(`review-${name}`).disabled = !row;
  $("review-keep").disabled = !row || row.given === null;
  $("review-previous").disabled = place === 0;
}

async function draw() {
  const decisions = source.decisions();
  $("review-queue").ariaPressed = !view.isList;
  $("review-decided").ariaPressed = view.isList;
  $("review-filter").disabled = view.isList;
  $("review-filter").value = view.filter;
  $("review-count").textContent = `${decisions.size.toLocaleString("en")} checked`;
  $("review-clear").disabled = decisions.size === 0;
  $("review-undo").disabled = !canUndo();
  $("review-undo-list").disabled = !canUndo();
  drawNotices(decisions);
  $("review-card").hidden = view.isList;
  $("review-made").hidden = !view.isList;
  if (view.isList) await drawDecided(decisions, changeDecisions);
  else drawCard(trail[place], decisions);
}

function useOffer(isAccepted) {
  answerOffer(isAccepted);
  run(show);
}

// What each button does, by the end of its id. The second click of a double click must not repeat
// one of these.
const singleActions = {
  keep: () => withRow(keepLabel),
  accept: () => withRow(takeAlternative),
  other: () => {
    bringIntoView(); // The dialog must open in any case, or a typed name would be taken for keys.
    withRow(chooseOtherLabel);
  },
  none: () => withRow((row) => decideAndGoOn(row, task.noLabel)),
  skip: () => withRow((row) => decideAndGoOn(row, SKIP)),
  clear: () => $("review-confirm").showModal(),
  export: exportDecisions,
  write: () => run(writeCorrected),
  carry: () => useOffer(true),
  discard: () => useOffer(false),
};
const repeatableActions = {
  undo: () => run(takeBack),
  "undo-list": () => run(takeBack),
  previous: () => move(-1),
  next: () => move(1),
  more: () => run(listMore),
  queue: () => run(() => show({ isList: false })),
  decided: () => run(() => show({ isList: true })),
  "clear-no": () => $("review-confirm").close(),
  "clear-yes": () => {
    $("review-confirm").close();
    changeDecisions([...source.decisions().keys()], WITHDRAWN);
  },
};
const shortcuts = new Map([
  ["k", singleActions.keep],
  ["a", singleActions.accept],
  ["r", singleActions.other],
  ["n", singleActions.none],
  ["s", singleActions.skip],
  ["e", singleActions.export],
  ["u", repeatableActions.undo],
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
  // Each form of the page has only one of the buttons "export" and "write".
  for (const [name, action] of Object.entries(singleActions)) {
    if ($(`review-${name}`)) onSingleClick($(`review-${name}`), action);
  }
  for (const [name, action] of Object.entries(repeatableActions)) {
    $(`review-${name}`).addEventListener("click", action);
  }
  $("review-filter").addEventListener("change", ({ target }) => {
    target.blur();
    const filter = target.value;
    run(() => show({ filter }));
  });
  document.addEventListener("keydown", onKeyDown);
  listenForCopies();
}

// Fills the menu of filters, and returns those that it offers.
function listFilters() {
  const nameOfFilter = new Map();
  if (data.hasNewRows) nameOfFilter.set(NEW_ROWS, "(new rows)");
  if (data.hasGaps) nameOfFilter.set(GAPS, "(no label)");
  for (const [index, name] of data.classes.entries()) nameOfFilter.set(String(index), name);
  const filters = [...nameOfFilter.keys()].filter(source.offers);
  for (const filter of filters) {
    $("review-filter").append(element("option", { value: filter }, nameOfFilter.get(filter)));
  }
  $("review-filter").hidden = filters.length === 0;
  return filters;
}

async function start() {
  const filters = listFilters();
  view = recall(VIEW_ITEM, "sessionStorage") ?? view;
  if (!filters.includes(view.filter)) view.filter = NO_FILTER;
  await source.start(() => draw().catch(showProblem), showProblem);
  await show();
}

listen();
run(start);
