// Making decisions and taking them back, wherever they are kept.
//
// The page gets its rows from a "source", and keeps its decisions there. A source has:
//   start(onChange, onProblem)  Gets ready, and from then on reports changes from elsewhere.
//   next(filter, passedKeys)    Resolves to the first undecided row of the queue, if there is one.
//   cards(keys)                 Resolves to the rows of these keys.
//   save(choices, { isUndo })   Keeps a Map from keys to choices, and resolves once that is safe.
//   decisions()                 Returns a Map from each key to its decision, the oldest first.
//   sentences()                 Returns the latest words on the progress, if they can change.
//   offers(filter)              Returns whether a filter may leave any row.
//   endOfQueue                  What to say when no row is left.
import { isLabel, SKIP, WITHDRAWN } from "./choices.js";
import { data } from "./dom.js";
import { fileSource } from "./file_source.js";
import { serverSource } from "./server_source.js";
import { recall, remember } from "./store.js";

const MAX_UNDO_STEPS = 200;
const UNDO_ITEM = `noisyjax-steps-${data.question}`;

export const source = data.isServed ? serverSource() : fileSource();

const undoSteps = () => recall(UNDO_ITEM, "sessionStorage") ?? [];
export const canUndo = () => undoSteps().length > 0;

// Keeps one choice for these keys, as one step for undo. `view` says where the reader was.
export async function decide(keys, choice, view) {
  const decisions = source.decisions();
  const changes = [];
  for (const key of keys) {
    const before = decisions.get(key)?.choice ?? WITHDRAWN;
    // Skipping a row that has been judged must not lose that judgement.
    if (choice !== SKIP || !isLabel(before)) changes.push({ key, before });
  }
  await source.save(new Map(changes.map(({ key }) => [key, choice])), { isUndo: false });
  const saved = source.decisions(); // A server may spell a label in another way.
  for (const change of changes) change.after = saved.get(change.key)?.choice ?? WITHDRAWN;
  const steps = [...undoSteps(), { changes, view }];
  remember(UNDO_ITEM, steps.slice(-MAX_UNDO_STEPS), "sessionStorage");
}

// Takes back this tab's last step, except where another tab has decided since. Returns its view.
export async function undo() {
  const steps = undoSteps();
  const last = steps.pop();
  if (!last) return null;
  const decisions = source.decisions();
  const isUntouched = ({ key, after }) => (decisions.get(key)?.choice ?? WITHDRAWN) === after;
  const earlierChoices = last.changes.filter(isUntouched).map(({ key, before }) => [key, before]);
  await source.save(new Map(earlierChoices), { isUndo: true });
  remember(UNDO_ITEM, steps, "sessionStorage");
  return last.view;
}
