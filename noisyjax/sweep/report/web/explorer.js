// The sweep's chart. The reader chooses a figure, a setting and series, and reads values off it.
// explorer.py describes the data. A point is a pair [x, value].

const byId = (id) => document.getElementById(id);
const { charts, series } = JSON.parse(byId("chart-data").textContent);
const svg = byId("chart");
const figureChooser = byId("chart-figure");
const settingChooser = byId("chart-setting");

const MARGIN = { left: 44, right: 14, top: 10, bottom: 40 };
const PIXELS_PER_TICK = 70;
const PADDING_PARTS = 25; // An axis reaches beyond its values by their range over this.
const STEP_OF_KEY = { ArrowLeft: -1, ArrowRight: 1 };

const hiddenSeries = new Set();
let settingWithLevel; // The last such setting that the reader had.
let pointedX; // The x that the reader last pointed at.

function svgElement(tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) {
    element.setAttribute(name, value);
  }
  element.textContent = text;
  return element;
}

// Returns the lowest and the highest value of an axis that shows these values.
function paddedRange(values) {
  const least = Math.min(...values);
  const most = Math.max(...values);
  let padding = (most - least) / PADDING_PARTS;
  if (padding === 0) padding = Math.abs(most) / PADDING_PARTS;
  if (padding === 0) padding = 0.1;
  return [least - padding, most + padding];
}

// Returns the ticks from low to high. Their step is 1, 2 or 5 times a power of ten.
function roundTicks(low, high, pixels) {
  const idealStep = (PIXELS_PER_TICK * (high - low)) / pixels;
  const power = 10 ** Math.floor(Math.log10(idealStep));
  const smallestStep = 0.7 * idealStep;
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= smallestStep);
  const ticks = [];
  for (let i = Math.ceil(low / step); i * step <= high; i++) {
    ticks.push(Number((i * step).toPrecision(9))); // This turns 0.30000000000000004 into 0.3.
  }
  return ticks;
}

// Returns an axis between two pixels: its ticks, and a function from a value to its pixel.
function makeScale(values, firstPixel, lastPixel) {
  const [low, high] = paddedRange(values);
  const pixels = lastPixel - firstPixel;
  return {
    ticks: roundTicks(low, high, Math.abs(pixels)),
    toPixel: (value) => firstPixel + ((value - low) / (high - low)) * pixels,
  };
}

function chosenChart() {
  return charts[figureChooser.selectedIndex];
}

// Returns all that drawing needs for the reader's present choices.
function layOut() {
  const [, lines] = chosenChart().settings[settingChooser.selectedIndex];
  const shownLines = lines.filter(([name]) => !hiddenSeries.has(name));
  // If every series is hidden, the axes still need a range.
  const scaledLines = shownLines.length > 0 ? shownLines : lines;
  const points = scaledLines.flatMap(([, linePoints]) => linePoints);
  const xValues = [...new Set(points.map(([x]) => x))].sort((a, b) => a - b);
  const yValues = points.map(([, value]) => value);
  const { width, height } = svg.getBoundingClientRect();
  return {
    pointsOf: new Map(lines),
    xValues,
    cursorX: xValues.includes(pointedX) ? pointedX : xValues.at(-1),
    xScale: makeScale(xValues, MARGIN.left, width - MARGIN.right),
    yScale: makeScale(yValues, height - MARGIN.bottom, MARGIN.top),
    width,
    height,
  };
}

// Returns the elements of the grid lines, the axes' labels and the cursor.
function axisElements({ xScale, yScale, width, height, cursorX }) {
  const bottom = height - MARGIN.bottom;
  const right = width - MARGIN.right;
  const label = (text, x, y, anchor) => svgElement("text", { x, y, "text-anchor": anchor }, text);

  const elements = [];
  for (const tick of yScale.ticks) {
    const y = yScale.toPixel(tick);
    elements.push(svgElement("line", { x1: MARGIN.left, x2: right, y1: y, y2: y }));
    elements.push(label(tick, MARGIN.left - 6, y + 4, "end"));
  }
  for (const tick of xScale.ticks) {
    elements.push(label(tick, xScale.toPixel(tick), bottom + 16, "middle"));
  }
  elements.push(label(chosenChart().axis, (width + MARGIN.left) / 2, height - 6, "middle"));
  const x = xScale.toPixel(cursorX);
  elements.push(svgElement("line", { x1: x, x2: x, y1: MARGIN.top, y2: bottom, class: "cursor" }));
  return elements;
}

// Returns the elements of one series: its line, and a dot for each point.
function lineElements(points, { colour, dashed }, { xScale, yScale }) {
  const pixels = points.map(([x, value]) => [xScale.toPixel(x), yScale.toPixel(value)]);
  const dashes = dashed ? "6 4" : "none";
  const line = svgElement("polyline", {
    points: pixels,
    stroke: colour,
    "stroke-dasharray": dashes,
  });
  const dots = pixels.map(([cx, cy]) => svgElement("circle", { cx, cy, r: 3, fill: colour }));
  return [line, ...dots];
}

// Returns a series' value at the cursor as text, or a dash if it has no point there.
function valueText(points, cursorX) {
  const point = points.find(([x]) => x === cursorX);
  if (!point) return "–";
  const [, value] = point;
  const { unit } = chosenChart();
  const digits = unit === "%" ? 2 : 4;
  return value.toFixed(digits) + unit;
}

function draw() {
  const layout = layOut();
  const elements = axisElements(layout);
  for (const [index, style] of series.entries()) {
    const points = layout.pointsOf.get(style.name) ?? [];
    byId(`chart-value-${index}`).value = valueText(points, layout.cursorX);
    if (points.length > 0 && !hiddenSeries.has(style.name)) {
      elements.push(...lineElements(points, style, layout));
    }
  }
  svg.replaceChildren(...elements);
  byId("chart-place").textContent = `${chosenChart().axis} ${layout.cursorX}`;
}

// A setting's name is its panel's, such as "pair noise", and in some figures then a level.
const panelOf = (setting) => setting.replace(/, level [^,]*$/, "");

// Lists the chosen figure's settings. The reader's panel stays, and their level where there is one.
function showFigure() {
  const panel = panelOf(settingChooser.value);
  if (settingChooser.value !== panel) settingWithLevel = settingChooser.value;
  const names = chosenChart().settings.map(([name]) => name);
  settingChooser.replaceChildren(...names.map((name) => new Option(name)));
  const ofPanel = names.filter((name) => panelOf(name) === panel);
  if (ofPanel.includes(settingWithLevel)) settingChooser.value = settingWithLevel;
  else if (ofPanel.length > 0) settingChooser.value = ofPanel[0];
  draw();
}

function moveCursorToPointer(event) {
  const { xValues, xScale } = layOut();
  const pointerPixel = event.clientX - svg.getBoundingClientRect().x;
  const distances = xValues.map((x) => Math.abs(xScale.toPixel(x) - pointerPixel));
  pointedX = xValues[distances.indexOf(Math.min(...distances))];
  draw();
}

function moveCursorByKey(event) {
  const step = STEP_OF_KEY[event.key];
  if (!step) return;
  event.preventDefault();
  const { xValues, cursorX } = layOut();
  const neighbour = xValues[xValues.indexOf(cursorX) + step];
  pointedX = neighbour ?? cursorX;
  draw();
}

function setSeriesShown(name, isShown) {
  if (isShown) hiddenSeries.delete(name);
  else hiddenSeries.add(name);
  draw();
}

if (charts.length > 0) {
  byId("explorer").hidden = false;
  for (const [index, { name }] of series.entries()) {
    const checkbox = byId(`chart-shows-${index}`);
    checkbox.addEventListener("change", () => setSeriesShown(name, checkbox.checked));
  }
  figureChooser.addEventListener("change", showFigure);
  settingChooser.addEventListener("change", draw);
  svg.addEventListener("pointermove", moveCursorToPointer);
  svg.addEventListener("pointerdown", moveCursorToPointer);
  svg.addEventListener("keydown", moveCursorByKey);
  window.addEventListener("resize", draw);
  showFigure();
}
