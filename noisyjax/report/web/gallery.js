// Shows the ambiguous rows of the run that the reader chooses.
const chooser = document.getElementById("gallery-run");

function showRun() {
  for (const part of document.querySelectorAll("[data-run]")) {
    part.hidden = part.dataset.run !== chooser.value;
  }
}

chooser.addEventListener("change", showRun);
showRun();
