// Building elements and wording figures. A string only ever becomes a text node.

/** h("a.row", {href}, child, …). Children that are null, false or empty are left out. */
function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) {
    const { style = {}, ...attributes } = children.shift();
    for (const [key, value] of Object.entries(style)) element.style.setProperty(key, value);
    for (const [key, value] of Object.entries(attributes)) {
      if (value != null) element.setAttribute(key, value);
    }
  }
  return fill(element, children);
}

function fill(element, children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/**
 * Change `element` until it looks like `wanted`, keeping every node that can be kept.
 * A kept node keeps the focus, the selection and a click that has begun.
 */
function update(element, wanted) {
  if (element.nodeType === Node.TEXT_NODE) return setText(element, wanted.data);
  for (const name of element.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) element.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (element.getAttribute(name) === value) continue;
    // The content security policy refuses the style attribute, but not the property.
    if (name === "style") element.style.cssText = value;
    else element.setAttribute(name, value);
  }
  updateChildren(element, [...wanted.childNodes]);
}

function updateChildren(element, wanted) {
  const unused = Map.groupBy(element.childNodes, identity);
  const kept = wanted.map((node) => unused.get(identity(node))?.shift());
  for (const node of [...unused.values()].flat()) node.remove();
  wanted.forEach((node, index) => {
    if (kept[index]) update(kept[index], node);
    const [child, occupant] = [kept[index] ?? node, element.childNodes[index]];
    if (child !== occupant) element.insertBefore(child, occupant ?? null);
  });
}

/** A node is reused only for one of the same identity, so a button never comes to mean another thing. */
function identity(node) {
  if (node.nodeType === Node.TEXT_NODE) return "";
  return `${node.nodeName} ${node.dataset.key ?? node.getAttribute("href") ?? node.className}`;
}

/** Replace only what follows the common start, so that a selection there stays. */
function setText(node, text) {
  const old = node.data;
  if (old === text) return;
  let same = 0;
  while (same < old.length && old[same] === text[same]) same++;
  node.replaceData(same, old.length - same, text.slice(same));
}

/** Text that someone else wrote, kept from reordering what stands around it. */
const foreign = (text) => h("bdi", String(text ?? ""));
const to = (page, query) => `#/${page}${query ? `?${new URLSearchParams(query)}` : ""}`;

/** One line, cut if it is too long. Someone's own text sets the direction, so its end is what is cut. */
function line(name, content) {
  const isForeign = content?.nodeName === "BDI";
  return h(`${name}.line`, { dir: isForeign ? "auto" : null }, isForeign ? [...content.childNodes] : content);
}

const dotted = (...parts) => parts.filter(Boolean).map((part, at) => (at ? [" · ", part] : part));
const percent = (part, whole) => `${(100 * part) / (whole || 1)}%`;
const exact = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${exact(count)} ${noun}${count === 1 ? "" : "s"}`;
const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;
const tokensOf = (row) => (row.prompt_tokens ?? 0) + (row.completion_tokens ?? 0);

/** `cost` covers only the tokens that have a price, and is null if none has. */
function money({ cost, unpriced_tokens: unpriced }) {
  if (cost == null) return "unknown";
  const digits = cost > 0 && cost < 0.01 ? { maximumSignificantDigits: 2 } : {};
  const dollars = cost.toLocaleString("en", { style: "currency", currency: "USD", ...digits });
  return unpriced ? `${dollars} + unknown` : dollars;
}

function duration(ms) {
  if (ms == null) return "–";
  if (ms < 1000) return `${ms < 10 ? +ms.toFixed(1) : Math.round(ms)} ms`;
  return ms < 120_000 ? `${+(ms / 1000).toFixed(2)} s` : `${Math.round(ms / 60_000)} min`;
}

function since(seconds) {
  const age = Date.now() / 1000 - seconds;
  if (age > 30 * 86400) return new Date(seconds * 1000).toLocaleString("en", { dateStyle: "medium", timeStyle: "short" });
  const unit = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]].find(([size]) => age >= size);
  return age < 5 ? "just now" : `${Math.floor(age / unit[0])} ${unit[1]} ago`;
}

function ago(seconds) {
  const title = new Date(seconds * 1000).toLocaleString();
  return h("time", { "data-at": seconds, title }, since(seconds));
}

function refreshTimes() {
  for (const time of document.querySelectorAll("time[data-at]")) {
    setText(time.firstChild, since(+time.dataset.at));
  }
}
