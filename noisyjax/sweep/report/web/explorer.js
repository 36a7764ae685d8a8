// The sweep's chart. The reader chooses a figure, a setting and methods, and reads values off it.

const $ = (id) => document.getElementById(id);
const { charts, series } = JSON.parse($("chart-data").textContent);
const MARGIN = { left: 44, right: 14, top: 10, bottom: 40 };
const TICK_PIXELS = 70;
const hidden = new Set();
let pointedAt; // The value of x that the reader has pointed at.

function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

// From values to pixels, with round ticks.
function scale(values, from, to) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const slack = (most - least) / 25 || Math.abs(most) / 25 || 0.1;
  const [low, high] = [least - slack, most + slack];
  const wanted = (TICK_PIXELS * (high - low)) / Math.abs(to - from);
  const power = 10 ** Math.floor(Math.log10(wanted));
  const step = power * [1, 2, 5, 10].find((times) => times * power >= 0.7 * wanted);
  const ticks = [];
  for (let i = Math.ceil(low / step); i * step <= high; i++) ticks.push(+(i * step).toPrecision(9));
  return { at: (value) => from + ((value - low) / (high - low)) * (to - from), ticks };
}

const chosenChart = () => charts[$("chart-figure").selectedIndex];

function layOut() {
  const lines = new Map(chosenChart().settings[$("chart-setting").selectedIndex][1]);
  const shown = [...lines].filter(([name]) => !hidden.has(name));
  const points = (shown.length ? shown : [...lines]).flatMap(([, own]) => own);
  const { width, height } = $("chart").getBoundingClientRect();
  const places = [...new Set(points.map(([x]) => x))].sort((a, b) => a - b);
  const values = points.map(([, value]) => value);
  const x = scale(places, MARGIN.left, width - MARGIN.right);
  const y = scale(values, height - MARGIN.bottom, MARGIN.top);
  const current = places.includes(pointedAt) ? pointedAt : places.at(-1);
  return { lines, places, current, x, y, width, height };
}

function axes({ x, y, width, height, current }) {
  const [foot, middle] = [height - MARGIN.bottom, { "text-anchor": "middle" }];
  const across = (at) => ({ x1: MARGIN.left, x2: width - MARGIN.right, y1: at, y2: at });
  const cursor = { x1: x.at(current), x2: x.at(current), y1: MARGIN.top, y2: foot };
  return [
    ...y.ticks.flatMap((tick) => [
      shape("line", across(y.at(tick))),
      shape("text", { x: MARGIN.left - 6, y: y.at(tick) + 4, "text-anchor": "end" }, tick),
    ]),
    ...x.ticks.map((tick) => shape("text", { x: x.at(tick), y: foot + 16, ...middle }, tick)),
    shape("text", { x: (width + MARGIN.left) / 2, y: height - 6, ...middle }, chosenChart().axis),
    shape("line", { ...cursor, class: "cursor" }),
  ];
}

function draw() {
  const layout = layOut();
  const { lines, current, x, y } = layout;
  const { axis, unit } = chosenChart();
  const drawn = series.flatMap(({ name, colour, dashed }, i) => {
    const own = lines.get(name) ?? [];
    const value = own.find(([place]) => place === current)?.[1];
    $(`chart-value-${i}`).value = value === undefined ? "–" : value.toFixed(unit ? 2 : 4) + unit;
    if (hidden.has(name) || !own.length) return [];
    const points = own.map(([a, b]) => [x.at(a), y.at(b)]);
    return [
      shape("polyline", { points, stroke: colour, "stroke-dasharray": dashed ? "6 4" : "none" }),
      ...points.map(([cx, cy]) => shape("circle", { cx, cy, r: 3, fill: colour })),
    ];
  });
  $("chart").replaceChildren(...axes(layout), ...drawn);
  $("chart-place").textContent = `${axis} ${current}`;
}

function listSettings() {
  const [names, before] = [chosenChart().settings.map(([name]) => name), $("chart-setting").value];
  $("chart-setting").replaceChildren(...names.map((name) => new Option(name)));
  if (names.includes(before)) $("chart-setting").value = before;
  draw();
}

function pointAt({ clientX }) {
  const { places, x } = layOut();
  const distance = (place) =>
    Math.abs(x.at(place) + $("chart").getBoundingClientRect().x - clientX);
  pointedAt = places.reduce((a, b) => (distance(a) <= distance(b) ? a : b));
  draw();
}

function stepBy(event) {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!by) return;
  const { places, current } = layOut();
  pointedAt = places[places.indexOf(current) + by] ?? current;
  event.preventDefault();
  draw();
}

if (charts.length) {
  $("explorer").hidden = false;
  for (const [i, { name }] of series.entries()) {
    $(`chart-shows-${i}`).addEventListener("change", ({ target }) => {
      if (target.checked) hidden.delete(name);
      else hidden.add(name);
      draw();
    });
  }
  $("chart-figure").addEventListener("change", listSettings);
  $("chart-setting").addEventListener("change", draw);
  $("chart").addEventListener("pointermove", pointAt);
  $("chart").addEventListener("pointerdown", pointAt);
  $("chart").addEventListener("keydown", stepBy);
  addEventListener("resize", draw);
  listSettings();
}
