// One transition matrix as a table of values. The reader chooses its setting and its method.
// classes.py describes the data.

const matrixData = JSON.parse(document.getElementById("matrix-data").textContent);
const matrixSetting = document.getElementById("matrix-setting");
const matrixMethod = document.getElementById("matrix-method");
// From this shade on, a cell gets white text. Here both black and white have a contrast over 4.5.
const DARK_FROM_PER_CENT = 43;

function headingCell(text, scope) {
  return Object.assign(document.createElement("th"), { textContent: text, scope });
}

function valueCell(perCent, description) {
  const cell = document.createElement("td");
  cell.textContent = perCent === 0 ? "0" : perCent.toFixed(1);
  cell.title = description;
  // The square root makes the small entries off the diagonal visible.
  cell.style.background = `rgb(8 48 107 / ${Math.sqrt(perCent / 100)})`;
  if (perCent >= DARK_FROM_PER_CENT) cell.style.color = "#fff";
  return cell;
}

function drawMatrix() {
  const [, matrices] = matrixData.settings[matrixSetting.selectedIndex];
  const [, rows] = matrices[matrixMethod.selectedIndex];
  const { classes } = matrixData;
  const table = document.getElementById("matrix");
  table.replaceChildren();
  const headings = ["label ↓ true class →", ...classes].map((name) => headingCell(name, "col"));
  table.insertRow().append(...headings);
  for (const [label, values] of rows.entries()) {
    const cells = values.map((value, truth) =>
      valueCell(value, `${classes[truth]} labelled as ${classes[label]}`),
    );
    table.insertRow().append(headingCell(classes[label], "row"), ...cells);
  }
}

// Lists the chosen setting's matrices. The reader's method stays, if this setting has it too.
function showMatrixSetting() {
  const previous = matrixMethod.value;
  const [, matrices] = matrixData.settings[matrixSetting.selectedIndex];
  const names = matrices.map(([name]) => name);
  matrixMethod.replaceChildren(...names.map((name) => new Option(name)));
  if (names.includes(previous)) matrixMethod.value = previous;
  drawMatrix();
}

if (matrixData.settings.length > 0) {
  document.getElementById("matrices").hidden = false;
  matrixSetting.replaceChildren(...matrixData.settings.map(([name]) => new Option(name)));
  matrixSetting.selectedIndex = Math.floor(matrixData.settings.length / 2);
  matrixSetting.addEventListener("change", showMatrixSetting);
  matrixMethod.addEventListener("change", drawMatrix);
  showMatrixSetting();
}
