// Brings the page up to date in place. What has not changed is not touched, so the reader keeps
// the focus, an open menu, a selection, and a figure's tool, zoom and hover label.

// The report's script fills these, or decides whether they show.
const FILLED_HERE = ".sheet, .plot, .view > h2 .title";
const SHOWN_HERE = ".view label, .view .save, [data-rule]";

function identity(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  const { key, name, choice, rule } = node.dataset;
  const own = key ?? name ?? choice ?? rule ?? node.getAttribute("name") ?? node.id;
  return `${node.tagName} ${own || node.classList.item(0)}`;
}

const hasFocus = (node) => node.contains(document.activeElement);
const isSelected = (node) => !getSelection().isCollapsed && getSelection().containsNode(node, true);
const isBeingRead = (node) => node.matches?.("tbody[data-key]:has(details[open])");

// Each of these returns false if it left something as it was for the reader's sake.
function patch(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue === fresh.nodeValue) return true;
    if (isSelected(node)) return false;
    node.nodeValue = fresh.nodeValue;
    return true;
  }
  if (node.matches(".plot")) node.style.cssText = fresh.style.cssText;
  if (node.matches(FILLED_HERE)) return true;
  patchAttributes(node, fresh);
  if (!node.matches("template")) return patchChildren(node, fresh);
  if (node.innerHTML !== fresh.innerHTML) node.content.replaceChildren(fresh.content);
  return true;
}

function patchAttributes(element, fresh) {
  for (const name of new Set([...element.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || name === "tabindex" || (name === "hidden" && element.matches(SHOWN_HERE))) continue;
    const value = fresh.getAttribute(name);
    if (value === null) element.removeAttribute(name);
    else if (value !== element.getAttribute(name)) element.setAttribute(name, value);
  }
}

function patchChildren(parent, fresh) {
  const unused = Map.groupBy(parent.childNodes, identity);
  let complete = true;
  const wanted = [...fresh.childNodes].map((child) => {
    const same = unused.get(identity(child))?.shift();
    if (same && !patch(same, child)) complete = false;
    return same ?? child;
  });
  for (const child of [...unused.values()].flat()) {
    if (isBeingRead(child)) continue;
    if (child.nodeType === Node.ELEMENT_NODE) discard(child);
    child.remove();
  }
  arrange(parent, wanted);
  return complete;
}

// An element that is moved loses the focus and the selection, so the others move around that one.
function arrange(parent, wanted) {
  const placed = new Set();
  const ahead = new Set(wanted);
  let next = parent.firstChild;
  for (const child of wanted) {
    while (next && (!ahead.has(next) || placed.has(next))) next = next.nextSibling;
    const staysPut = child.parentNode === parent && (hasFocus(child) || isSelected(child));
    if (child === next || staysPut) next = child.nextSibling;
    else parent.insertBefore(child, next);
    placed.add(child);
  }
}

// Takes these parts from a newer page. Returns whether all of it could be taken.
orch.update = async (html, selectors = ["header", "nav", "main"]) => {
  const page = new DOMParser().parseFromString(html, "text/html");
  const anchor = all("section[id]").find((section) => section.getBoundingClientRect().bottom > 0);
  const top = anchor?.getBoundingClientRect().top;
  const patched = [];
  render(() => {
    for (const part of selectors) patched.push(patch(document.querySelector(part), page.querySelector(part)));
  });
  for (const view of all(".view").filter((view) => selectors.some((part) => view.closest(part)))) {
    patched.push(patchChildren(view.querySelector(".sheet"), view.shown.content.cloneNode(true)));
    furnish(view);
  }
  await Promise.all(all(".plot.drawn").map((plot) => redraw(plot)));
  if (scrollY && anchor?.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - top);
  return patched.every(Boolean);
};
