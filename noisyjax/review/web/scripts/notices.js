// All that the page says around the card: the progress, problems, and how to finish.
import { source } from "./decisions.js";
import { $, data } from "./dom.js";
import { download } from "./export.js";
import { waitingOffer } from "./other_audits.js";
import { withdrawnKeys } from "./records.js";
import { askServer } from "./server_source.js";
import { isAllSaved } from "./store.js";

function say(id, text) {
  $(id).textContent = text;
  $(id).hidden = !text;
}

export const showProblem = (error) => say("review-problem", error?.message ?? "");

function drawProgress({ progress, newProgress, accuracy }) {
  say("review-progress", progress);
  say("review-new-progress", newProgress ? `Among the new rows: ${newProgress}` : "");
  say("review-accuracy", accuracy);
}

function drawOffer(offer) {
  $("review-offer").hidden = !offer;
  if (!offer) return;
  const audit = offer.title ? `an audit of ${offer.title}` : "an earlier audit";
  $("review-offer-text").textContent =
    `This browser holds ${offer.records.length} decisions on these examples from ${audit}.`;
}

export function drawNotices(decisions) {
  if (data.isServed) {
    drawProgress(source.sentences());
    return;
  }
  const warning = "This browser does not keep your decisions. Export before you leave.";
  say("review-note", isAllSaved() ? "" : warning);
  drawOffer(waitingOffer());
  $("review-export").disabled = decisions.size === 0 && withdrawnKeys().length === 0;
}

export function exportDecisions() {
  if (!data.isServed && !$("review-export").disabled) download();
}

export async function writeCorrected() {
  say("review-note", "Writing the copy…");
  try {
    const answer = await askServer("/corrected");
    say("review-note", answer.message);
  } catch (error) {
    say("review-note", "");
    throw error;
  }
}

// Makes each button beside a command copy it. If the browser forbids that, it is only selected.
export function listenForCopies() {
  for (const button of document.querySelectorAll(".command button")) {
    const command = button.previousElementSibling;
    button.addEventListener("click", async () => {
      getSelection().selectAllChildren(command);
      try {
        await navigator.clipboard.writeText(command.textContent);
        button.textContent = "Copied";
      } catch {
        button.textContent = "Selected";
      }
    });
  }
}
