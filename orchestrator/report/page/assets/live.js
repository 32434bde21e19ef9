// Asks `orch watch` for what has changed, and hands it to the report's own script.

const POLL_MS = 2000;
// An open menu or a selection that was forgotten must not leave the page behind for long.
const PATIENCE_MS = 6000;
const offline = document.getElementById("offline");
let pressed = false;
let touchedAt = -Infinity;
let updatedAt = new Date();

document.addEventListener("pointerdown", ({ target }) => {
  pressed = !target.closest("select");
  if (!pressed) touchedAt = performance.now();
}, true);
for (const name of ["pointerup", "pointercancel", "pointermove"]) {
  document.addEventListener(name, (event) => (pressed &&= event.buttons > 0), true);
}
document.addEventListener("selectionchange", () => {
  if (!getSelection().isCollapsed) touchedAt = performance.now();
});
document.addEventListener("change", () => (touchedAt = -Infinity));

const readerIsBusy = () => pressed || performance.now() - touchedAt < PATIENCE_MS;

async function refresh() {
  const token = new URLSearchParams(location.search).get("token");
  const answer = await fetch(`update?${new URLSearchParams({ token, ...versions })}`).catch(() => {
    throw new Error("`orch watch` does not answer. The run does not depend on it.");
  });
  if (!answer.ok) throw new Error(await answer.text());
  const news = await answer.json();
  if (readerIsBusy()) return;
  if (news.page) await orch.update(news.page);
  else if (news.live) await orch.update(news.live, ["#live"]);
  versions = news.versions;
  updatedAt = new Date();
}

async function keepRefreshing() {
  if (!document.hidden && !readerIsBusy()) {
    try {
      await refresh();
      offline.hidden = true;
    } catch (error) {
      offline.textContent = `Not updated since ${updatedAt.toLocaleTimeString()}. ${error.message}`;
      offline.hidden = false;
    }
  }
  setTimeout(keepRefreshing, POLL_MS);
}

setTimeout(keepRefreshing, POLL_MS);
