// Asks `orch watch` for what has changed, and says so when it gets no answer.

const POLL_MS = 2000;
const LATE_MS = 6000;
const GIVE_UP_MS = 120000;
const NO_ANSWER = "`orch watch` does not answer. The run does not depend on it.";
const offline = document.getElementById("offline");
let dragging = false;
let updatedAt = new Date();

for (const name of ["pointerdown", "pointerup", "pointercancel", "pointermove"]) {
  const note = ({ buttons, target }) =>
    (dragging = buttons > 0 && (dragging || Boolean(target.closest?.(".plot"))));
  document.addEventListener(name, note, true);
}

// The live figure's scale changes only when the reader asks, even if a trial diverges.
const logScale = () => document.getElementById("log-scale");
document.addEventListener("figure", ({ target, detail: layout }) => {
  if (!target.closest("#live")) return;
  const box = logScale();
  if (!target.drawing) box.checked = layout.yaxis.type === "log";
  const { dtick, minorloglabels, ...axis } = layout.yaxis;
  const scale = box.checked ? { type: "log", exponentformat: "power" } : { type: "linear" };
  layout.yaxis = { ...axis, ...scale };
});
document.addEventListener("change", ({ target }) => {
  const plot = target === logScale() && document.querySelector("#live .plot.drawn");
  if (plot) redraw(plot);
});

function showOffline(reason) {
  offline.textContent = `Not updated since ${updatedAt.toLocaleTimeString()}. ${reason}`;
  offline.hidden = false;
}

async function fetchNews() {
  const token = new URLSearchParams(location.search).get("token");
  const late = setTimeout(showOffline, LATE_MS, NO_ANSWER);
  try {
    const options = { signal: AbortSignal.timeout(GIVE_UP_MS) };
    const answer = await fetch(`update?${new URLSearchParams({ token, ...versions })}`, options);
    if (answer.ok) return await answer.json();
    showOffline(await answer.text());
  } catch {
    showOffline(NO_ANSWER);
  } finally {
    clearTimeout(late);
  }
}

async function refresh() {
  const news = await fetchNews();
  if (!news || dragging) return;
  let complete = true;
  if (news.page) complete = await orch.update(news.page);
  else if (news.live) complete = await orch.update(news.live, ["#live"]);
  // Otherwise the same is asked for again, until the reader has let go of the selected text.
  if (complete) versions = news.versions;
  updatedAt = new Date();
  offline.hidden = true;
}

async function keepRefreshing() {
  if (!document.hidden) await refresh().catch((error) => showOffline(error.message));
  setTimeout(keepRefreshing, POLL_MS);
}

setTimeout(keepRefreshing, POLL_MS);
