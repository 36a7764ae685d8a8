// The sweep's gallery of ambiguous rows shows the one run that the reader chose.

const chooser = document.getElementById("gallery-run");

function showChosenRun() {
  for (const run of document.querySelectorAll("[data-run]")) {
    run.hidden = run.dataset.run !== chooser.value;
  }
}

chooser.addEventListener("change", showChosenRun);
window.addEventListener("pageshow", showChosenRun); // A browser may restore an earlier choice.
