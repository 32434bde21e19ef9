"use strict";
// A view holds one <template> for each state of its controls. The reader's choices live in the
// address, and `render` makes the page agree with them. A figure is drawn when it nears the screen.

const CONFIG = {
  displaylogo: false,
  showSendToCloud: false,
  responsive: true,
  // Its hint would cover the button that saves a figure.
  showTips: false,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d"]],
};
// Pixels that the axis and the colour bar take.
const BESIDE_HEAT_MAP = 140;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const narrow = matchMedia("screen and (max-width: 800px)");
// The query also flips while the page is printed, when figures must stay as they are.
let isNarrow = narrow.matches;
let isPrinting = false;
const touch = matchMedia("(pointer: coarse)");
const nearScreen = new IntersectionObserver(
  (entries) => entries.forEach((entry) => entry.isIntersecting && draw(entry.target)),
  { rootMargin: "300px" },
);

// Keys: `at` (a section), `rule`, `seeds`, and for each view VIEW.hide and VIEW.CONTROL.
let state;
const unfolded = new Map();
const zooms = new Map();

function readAddress() {
  const hash = location.hash.slice(1);
  state = new URLSearchParams(hash.includes("=") || !hash ? hash : { at: hash });
}

const writeAddress = () => history.replaceState(null, "", `#${state}`);
const keyOf = (element) => {
  const part = element.closest("[id]:not(.plot)");
  return part.dataset.key ?? part.id;
};
const curveOf = (trace) => trace.legendgroup ?? trace.name;

function goToSection() {
  const at = state.get("at");
  all("section[id]").find((section) => keyOf(section) === at || section.id === at)?.scrollIntoView();
}

function visibility(plot, trace) {
  if (trace.meta === "seeds" && !state.has("seeds")) return false;
  return state.getAll(`${keyOf(plot)}.hide`).includes(curveOf(trace)) ? "legendonly" : true;
}

// A heat map's hover labels and table still have them.
function dropNumbersThatOverprint(trace, plot) {
  if (trace.type !== "heatmap" || !trace.text) return;
  const lines = trace.text.flat().flatMap((text) => text.split("<br>"));
  const needed = Math.max(...lines.map((line) => line.length)) * 0.6 * trace.textfont.size;
  if (needed * trace.z[0].length > plot.clientWidth - BESIDE_HEAT_MAP) delete trace.texttemplate;
}

// A listener to the event "figure" may change the layout.
function figureOf(plot) {
  const figure = JSON.parse(plot.previousElementSibling.textContent);
  // With a constant `uirevision`, plotly keeps the reader's tool when the data changes.
  const layout = { ...figure.layout, ...(isNarrow && figure.narrow), uirevision: 1 };
  // Without dragging, a swipe scrolls the page.
  const still = isNarrow || touch.matches;
  if (still) layout.dragmode = false;
  if (isNarrow) for (const trace of figure.data) dropNumbersThatOverprint(trace, plot);
  plot.dispatchEvent(new CustomEvent("figure", { detail: layout, bubbles: true }));
  const config = { ...CONFIG, ...(still && { displayModeBar: false }) };
  return { data: figure.data, layout, config };
}

function draw(plot) {
  nearScreen.unobserve(plot);
  plot.drawing ??= (async () => {
    const figure = figureOf(plot);
    const zoomed = zooms.get(keyOf(plot))?.length;
    if (!zoomed) plot.source = JSON.stringify(figure);
    for (const trace of figure.data) trace.visible = visibility(plot, trace);
    await Plotly.newPlot(plot, figure);
    // The zoom comes second, since "Reset axes" goes back to what was drawn first.
    if (zoomed) await redraw(plot);
    labelLegend(plot);
    plot.on("plotly_afterplot", () => labelLegend(plot));
    plot.on("plotly_restyle", () => noteHidden(plot));
    plot.on("plotly_relayout", (change) => noteZoom(plot, change));
    plot.classList.add("drawn");
  })();
  return plot.drawing;
}

async function redraw(plot) {
  const figure = figureOf(plot);
  const source = JSON.stringify(figure);
  if (source === plot.source) return;
  plot.source = source;
  for (const [name, ends] of zooms.get(keyOf(plot)) ?? []) {
    const axis = figure.layout[name];
    const range = axis?.type === "log" ? ends.map(Math.log10) : [...ends];
    if (axis && range.every(isFinite)) Object.assign(axis, { range, autorange: false });
  }
  for (const trace of figure.data) trace.visible = visibility(plot, trace);
  await Plotly.react(plot, figure);
}

const traceOf = (plot, entry) => plot.data[entry.__data__[0].trace.index];

// Makes each entry a checkbox for the keyboard and for screen readers.
function labelLegend(plot) {
  for (const entry of all(".legend .traces", plot)) {
    entry.tabIndex = 0;
    entry.role = "checkbox";
    entry.ariaChecked = traceOf(plot, entry).visible === true;
  }
}

function toggleCurve(entry) {
  const plot = entry.closest(".plot");
  const [key, curve] = [`${keyOf(plot)}.hide`, curveOf(traceOf(plot, entry))];
  if (state.has(key, curve)) state.delete(key, curve);
  else state.append(key, curve);
  writeAddress();
  render();
}

function noteHidden(plot) {
  const key = `${keyOf(plot)}.hide`;
  const hidden = new Set(state.getAll(key));
  for (const trace of plot.data.filter((trace) => trace.showlegend)) {
    hidden[trace.visible === "legendonly" ? "add" : "delete"](curveOf(trace));
  }
  state.delete(key);
  for (const curve of hidden) state.append(key, curve);
  writeAddress();
}

function noteZoom(plot, change) {
  if (!Object.keys(change).some((name) => name.includes("range"))) return;
  const zoomed = Object.entries(plot.layout).filter(([, axis]) => axis?.autorange === false);
  const ends = (axis) => axis.range.map((end) => (axis.type === "log" ? 10 ** end : end));
  zooms.set(keyOf(plot), zoomed.map(([name, axis]) => [name, ends(axis)]));
}

// Not every mix of options has cells, so the control that was touched wins and the others follow.
function nearest(view, touched) {
  const rule = document.getElementById("rule").value;
  // The first shows the best setting. It is read once, so that a live page stays on its slice when
  // another setting takes the lead.
  view.start ??= { ...JSON.parse(view.querySelector("template").dataset.choice ?? "{}"), metric: null };
  let best = { template: view.querySelector("template.absent"), choice: {}, agreed: -1 };
  for (const template of all("template[data-choice]", view)) {
    const choice = JSON.parse(template.dataset.choice);
    if ((choice.rule ?? rule) !== rule) continue;
    const agrees = (name) => (state.get(`${keyOf(view)}.${name}`) ?? view.start[name]) === choice[name];
    const weight = (name) => agrees(name) * (name === touched ? 100 : 1);
    const agreed = Object.keys(choice).reduce((sum, name) => sum + weight(name), 0);
    if (agreed > best.agreed) best = { template, choice, agreed };
  }
  return best;
}

function choose(view, wanted) {
  const note = (choice) => {
    for (const [name, option] of Object.entries(choice)) {
      if (name !== "rule") state.set(`${keyOf(view)}.${name}`, option);
    }
  };
  note({ ...view.choice, ...wanted });
  note(nearest(view, Object.keys(wanted).at(-1)).choice);
  state.set("at", keyOf(view));
  zooms.delete(keyOf(view));
}

function discard(part) {
  for (const plot of part.matches(".plot") ? [part] : all(".plot", part)) {
    nearScreen.unobserve(plot);
    Plotly.purge(plot);
  }
}

function show(view) {
  const { template, choice } = nearest(view);
  view.choice = choice;
  for (const select of all("select", view)) {
    select.parentElement.hidden = select.length < 2 || !(select.name in choice);
    if (select.value !== choice[select.name]) select.value = choice[select.name];
  }
  if (view.shown === template) return;
  view.shown = template;
  const sheet = view.querySelector(".sheet");
  discard(sheet);
  sheet.replaceChildren(template.content.cloneNode(true));
  furnish(view);
}

// Makes a view's title and button agree with its sheet, and has its figure drawn.
function furnish(view) {
  const [heading, title] = ["h2 .title", ".sheet .title"].map((part) => view.querySelector(part));
  if (heading.textContent !== title.textContent) heading.textContent = title.textContent;
  const plot = view.querySelector(".sheet .plot");
  view.querySelector(".save").hidden = !plot;
  if (plot && !plot.drawing) nearScreen.observe(plot);
}

const folds = () => all("details").map((d) => [`${keyOf(d)}.${d.dataset.name}`, d]);

// `change` may replace parts of the page. What was unfolded in them is unfolded again.
function render(change = () => {}) {
  for (const [name, fold] of folds()) if (!fold.closest("[hidden]")) unfolded.set(name, fold.open);
  change();
  const rule = document.getElementById("rule");
  const index = Math.max([...rule.options].findIndex(({ value }) => value === state.get("rule")), 0);
  if (rule.selectedIndex !== index) rule.selectedIndex = index;
  document.getElementById("seeds").checked = state.has("seeds");
  for (const part of all("[data-rule]")) part.hidden = part.dataset.rule !== rule.value;
  all(".view").forEach(show);
  for (const [name, fold] of folds()) fold.open = unfolded.get(name) ?? fold.open;
  for (const plot of all(".plot.drawn")) {
    const visible = plot.data.map((trace) => visibility(plot, trace));
    if (plot.data.some((trace, i) => trace.visible !== visible[i])) Plotly.restyle(plot, { visible });
  }
  document.body.style.setProperty("--bar", `${document.querySelector("nav").offsetHeight}px`);
}

async function save(view) {
  const plot = view.querySelector(".plot");
  await draw(plot);
  const figure = { data: plot.data.filter((trace) => trace.visible === true), layout: plot.layout };
  const filename = `${document.querySelector("h1").textContent}-${view.id.replace("view", "figure")}`;
  const size = { width: plot.clientWidth, height: plot.clientHeight };
  await Plotly.downloadImage(figure, { format: "svg", filename, ...size });
}

document.addEventListener("change", ({ target }) => {
  const view = target.closest(".view");
  if (view) choose(view, { [target.name]: target.value });
  else if (target.id === "rule") state.set("rule", target.value);
  else if (target.id === "seeds") target.checked ? state.set("seeds", 1) : state.delete("seeds");
  writeAddress();
  render();
});
document.addEventListener("click", (event) => {
  if (event.target.matches(".save")) save(event.target.closest(".view"));
  const link = event.target.closest('a[href^="#"]');
  const section = link && document.getElementById(link.hash.slice(1));
  if (!section) return;
  event.preventDefault();
  if (section.matches(".view") && link.dataset.choice) choose(section, JSON.parse(link.dataset.choice));
  state.set("at", keyOf(section));
  history.pushState(null, "", `#${state}`);
  render();
  goToSection();
  section.tabIndex = -1;
  section.focus({ preventScroll: true });
});
document.addEventListener("keydown", (event) => {
  if (!["Enter", " "].includes(event.key) || !event.target.matches(".legend .traces")) return;
  event.preventDefault();
  toggleCurve(event.target);
});
addEventListener("hashchange", () => {
  render(readAddress);
  goToSection();
});

function followWidth() {
  if (isPrinting || isNarrow === narrow.matches) return;
  isNarrow = narrow.matches;
  render(() => all(".view").forEach((view) => (view.shown = null)));
}
narrow.addEventListener("change", followWidth);

// The style sheet shrinks a table's type until that many of its letters fit the paper.
function measureTables() {
  for (const table of all("table")) {
    table.classList.add("measured");
    const letters = table.offsetWidth / parseFloat(getComputedStyle(table).fontSize);
    table.classList.remove("measured");
    table.style.setProperty("--letters", 1.02 * letters || 1);
  }
}

let openedToPrint = [];
addEventListener("beforeprint", () => {
  isPrinting = true;
  openedToPrint = all(".folded-findings:not([open])");
  for (const fold of openedToPrint) fold.open = true;
  measureTables();
  // Plotly draws before its promise resolves, so figures that were never scrolled to print too.
  all(".plot").forEach(draw);
  for (const svg of all(".plot .main-svg")) {
    svg.setAttribute("viewBox", `0 0 ${svg.getAttribute("width")} ${svg.getAttribute("height")}`);
  }
});
addEventListener("afterprint", () => {
  isPrinting = false;
  for (const fold of openedToPrint) fold.open = false;
  for (const svg of all(".main-svg")) svg.removeAttribute("viewBox");
});

window.orch = { render };
render(readAddress);
// After a reload, the browser knows the reader's place better.
if (performance.getEntriesByType("navigation")[0]?.type !== "reload") goToSection();
document.body.classList.add("ready");
