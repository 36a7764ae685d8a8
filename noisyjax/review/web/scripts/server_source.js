// The source of a page that `noisyjax review` serves. decisions.js says what a source does, and
// audit/serving/app.py answers these requests.
const POLL_MS = 500;
const SERVER_IS_GONE =
  "The review's server does not answer, so this cannot be saved. Your earlier decisions are " +
  "safe. Start noisyjax review again, and open its new link.";

// Returns the server's answer, or throws an error whose message is for the reader.
export async function askServer(path, fields = {}) {
  const token = new URLSearchParams(location.search).get("token");
  const request = {
    method: "POST",
    headers: { "Content-Type": "application/json", "X-Token": token },
    body: JSON.stringify(fields),
  };
  const response = await fetch(path, request).catch(() => {
    throw new Error(SERVER_IS_GONE);
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export function serverSource() {
  let state = { revision: -1 };
  let decisions = new Map();

  // Returns whether the state was news. Answers can overtake each other.
  function adopt(newState) {
    if (newState === null || newState.revision <= state.revision) return false;
    state = newState;
    decisions = new Map(state.decisions.sort(([, first], [, second]) => first.at - second.at));
    return true;
  }

  async function refresh() {
    const answer = await askServer("/state", { revision: state.revision });
    return adopt(answer.state);
  }

  // The state also changes when the model has learned, and when another tab decides.
  async function poll(onChange, onProblem, hadProblem = false) {
    let problem = null;
    try {
      if (!document.hidden && (await refresh())) onChange();
    } catch (error) {
      problem = error;
    }
    if (problem || hadProblem) onProblem(problem);
    setTimeout(poll, POLL_MS, onChange, onProblem, problem !== null);
  }

  return {
    endOfQueue: "No row is left to check here.",
    decisions: () => decisions,
    sentences: () => state,
    offers: () => true,
    async start(onChange, onProblem) {
      await refresh();
      setTimeout(poll, POLL_MS, onChange, onProblem);
    },
    async next(filter, passedKeys) {
      const answer = await askServer("/next", { filter, passed: passedKeys });
      return answer.card ?? undefined;
    },
    async cards(keys) {
      const answer = await askServer("/cards", { keys });
      return answer.cards;
    },
    async save(choices, { isUndo }) {
      const answer = await askServer(isUndo ? "/undo" : "/decide", {
        choices: Object.fromEntries(choices),
      });
      adopt(answer.state);
    },
  };
}
