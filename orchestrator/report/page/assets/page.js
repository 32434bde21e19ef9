"use strict";
// A view holds one <template> for each state of its controls. This script shows the one that is
// chosen, and draws a figure only when it comes near the screen.

const CONFIG = {
  displaylogo: false,
  showSendToCloud: false,
  responsive: true,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d"]],
};
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const rule = document.getElementById("rule");
const seeds = document.getElementById("seeds");
const nearScreen = new IntersectionObserver(
  (entries) => entries.forEach((entry) => entry.isIntersecting && draw(entry.target)),
  { rootMargin: "300px" },
);

function draw(plot) {
  nearScreen.unobserve(plot);
  plot.drawing ??= (async () => {
    const { data, layout } = JSON.parse(plot.previousElementSibling.textContent);
    for (const trace of data) if (trace.meta === "seeds") trace.visible = seeds.checked;
    await Plotly.newPlot(plot, data, layout, CONFIG);
    plot.classList.add("drawn");
  })();
  return plot.drawing;
}

function showSeeds(plot) {
  const hidden = plot.data.filter((t) => t.visible === "legendonly" && t.meta !== "seeds");
  const groups = new Set(hidden.map((trace) => trace.legendgroup));
  const indices = plot.data.flatMap((trace, index) => (trace.meta === "seeds" ? [index] : []));
  const visible = indices.map(
    (index) => seeds.checked && (groups.has(plot.data[index].legendgroup) ? "legendonly" : true),
  );
  if (indices.length) Plotly.restyle(plot, { visible }, indices);
}

// Not every mix of options has cells, so the control that was touched wins and the others follow.
function nearest(view, wanted) {
  const current = view.choice ?? {};
  let best = { template: view.querySelector("template.absent"), choice: current, agreed: -1 };
  for (const template of all("template[data-choice]", view)) {
    const choice = JSON.parse(template.dataset.choice);
    if ("rule" in choice && choice.rule !== rule.selectedIndex) continue;
    const weight = (key) => (wanted[key] === choice[key] ? 100 : +(current[key] === choice[key]));
    const agreed = Object.keys(choice).reduce((sum, key) => sum + weight(key), 0);
    if (agreed > best.agreed) best = { template, choice, agreed };
  }
  return best;
}

function show(view, wanted = {}) {
  const { template, choice } = nearest(view, wanted);
  view.choice = choice;
  for (const select of all("select", view)) {
    select.parentElement.hidden = select.length < 2 || !(select.name in choice);
    select.value = choice[select.name];
  }
  const sheet = view.querySelector(".sheet");
  for (const plot of all(".plot", sheet)) {
    nearScreen.unobserve(plot);
    Plotly.purge(plot);
  }
  sheet.replaceChildren(template.content.cloneNode(true));
  view.querySelector("h2 .title").textContent = sheet.querySelector(".title").textContent;
  const plot = sheet.querySelector(".plot");
  view.querySelector("button").hidden = !plot;
  if (plot) nearScreen.observe(plot);
}

function showRule() {
  for (const part of all("[data-rule]")) part.hidden = part.dataset.rule != rule.selectedIndex;
  for (const view of all(".view")) show(view);
}

async function save(view) {
  const plot = view.querySelector(".plot");
  await draw(plot);
  const size = { width: plot.clientWidth, height: plot.clientHeight };
  await Plotly.downloadImage(plot, { format: "svg", filename: view.dataset.file, ...size });
}

for (const view of all(".view")) {
  view.querySelector(".controls").addEventListener("change", ({ target }) => {
    show(view, { [target.name]: Number(target.value) });
  });
  view.querySelector("button").addEventListener("click", () => save(view));
}
for (const link of all('a[data-choice][href^="#view"]')) {
  const view = document.querySelector(link.hash);
  link.addEventListener("click", () => show(view, JSON.parse(link.dataset.choice)));
}
rule.addEventListener("change", showRule);
seeds.addEventListener("change", () => all(".plot.drawn").forEach(showSeeds));
addEventListener("beforeprint", () => {
  // Plotly draws before its promise resolves, so figures that were never scrolled to print too.
  all(".plot").forEach(draw);
  for (const svg of all(".plot .main-svg")) {
    svg.setAttribute("viewBox", `0 0 ${svg.getAttribute("width")} ${svg.getAttribute("height")}`);
  }
});
addEventListener("afterprint", () => all(".main-svg").forEach((s) => s.removeAttribute("viewBox")));
showRule();
document.body.classList.add("ready");
