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

/** Text that someone else wrote, kept from reordering what stands around it. */
const foreign = (text) => h("bdi", String(text ?? ""));
const to = (page, query) => `#/${page}${query ? `?${new URLSearchParams(query)}` : ""}`;
const dotted = (...parts) => parts.filter(Boolean).map((part, at) => (at ? [" · ", part] : part));
const percent = (part, whole) => `${(100 * part) / (whole || 1)}%`;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;
const tokensOf = (row) => (row.prompt_tokens ?? 0) + (row.completion_tokens ?? 0);

function duration(ms) {
  if (ms == null) return "–";
  if (ms < 1000) return `${ms < 10 ? +ms.toFixed(1) : Math.round(ms)} ms`;
  return ms < 120_000 ? `${+(ms / 1000).toFixed(2)} s` : `${Math.round(ms / 60_000)} min`;
}

function since(seconds) {
  const age = Date.now() / 1000 - seconds;
  const unit = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]].find(([size]) => age >= size);
  return age < 5 ? "just now" : `${Math.floor(age / unit[0])} ${unit[1]} ago`;
}

function ago(seconds) {
  const title = new Date(seconds * 1000).toLocaleString();
  return h("time", { "data-at": seconds, title }, since(seconds));
}

function refreshTimes() {
  for (const time of document.querySelectorAll("time[data-at]")) {
    const text = since(+time.dataset.at);
    if (time.textContent !== text) time.textContent = text;
  }
}
