// Signing in, moving between pages, and asking the daemon.

const $ = (selector) => document.querySelector(selector);
const POLL_MS = 1500;
const DEADLINE_MS = 20_000;

/** One visit to a page. Leaving it ends all that it started. */
class Page {
  #visit = new AbortController();

  constructor(query) {
    this.query = query;
  }

  leave() {
    this.#visit.abort();
  }

  show(...parts) {
    return fill($("main"), parts);
  }

  complain(error) {
    if (this.#visit.signal.aborted) return;
    $("#trouble").hidden = !error;
    $("#trouble").textContent = error?.status ? error.message : "cornbot is not answering. Trying again…";
  }

  async pause(ms) {
    await new Promise((resolve) => setTimeout(resolve, ms));
    this.#visit.signal.throwIfAborted();
  }

  async request(path, { method, deadline } = {}) {
    const signal = AbortSignal.any([this.#visit.signal, deadline].filter(Boolean));
    const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
    const response = await fetch(path, { method, headers, signal });
    if (response.ok) return response;
    if (response.status === 401) signOut("That is not the token.");
    const { error } = await response.json();
    throw Object.assign(new Error(error.message), { status: response.status });
  }

  /** Keeps `target` drawn from a view, until `settled` says that it can change no more. */
  async poll(view, target, draw, settled = () => false) {
    let drawn;
    while (true) {
      const query = String(this.query);
      try {
        const deadline = AbortSignal.timeout(DEADLINE_MS);
        const text = await (await this.request(`console/${view}?${query}`, { deadline })).text();
        this.complain(null);
        const data = JSON.parse(text);
        if (query !== String(this.query)) continue;
        if (text !== drawn && !(drawn && inUse(target))) {
          redraw(target, draw(data, this.query));
          drawn = text;
          if (settled(data)) return;
        }
      } catch (error) {
        this.complain(error);
        if (error.status === 404) return;
      }
      do await this.pause(POLL_MS);
      while (document.hidden);
    }
  }
}

/** Redrawing would swallow a click that has begun, or the text that is being copied. */
function inUse(target) {
  const selection = getSelection();
  return target.matches(":active") || (!selection.isCollapsed && target.contains(selection.anchorNode));
}

/** Someone using the keyboard keeps their place. */
function redraw(target, parts) {
  const focused = target.contains(document.activeElement) ? document.activeElement : null;
  fill(target, [parts]);
  const href = focused?.getAttribute("href");
  const same = href ? target.querySelector(`a[href="${CSS.escape(href)}"]`) : focused;
  same?.focus({ preventScroll: true });
}

function vaultPage(page) {
  const box = h("input", { type: "search", placeholder: "Search every archive", "aria-label": "Search" });
  const results = h("");
  const search = () => page.poll("vault", results, vaultResults, () => true).catch(ignoreLeaving);
  let typing;
  box.value = page.query.get("q") ?? "";
  box.oninput = () => {
    page.query.set("q", box.value);
    history.replaceState(null, "", to("vault", page.query));
    clearTimeout(typing);
    typing = setTimeout(search, 200);
  };
  page.show(heading("Vault", "Conversations that have been cleared or folded"), box, results);
  return search();
}

const polled = (view, draw, settled) => (page) => page.poll(view, page.show(), draw, settled);
const PAGES = new Map([
  ["overview", ["overview", polled("overview", overviewPage)]],
  ["rooms", ["rooms", polled("rooms", roomsPage)]],
  ["session", ["rooms", polled("session", sessionPage)]],
  ["run", ["rooms", runPage]],
  ["workspaces", ["workspaces", polled("workspaces", workspacesPage)]],
  ["vault", ["vault", vaultPage]],
  ["archive", ["vault", polled("archive", archivePage, () => true)]],
  ["usage", ["usage", polled("usage", usagePage)]],
]);
let current = null;

function ignoreLeaving(error) {
  if (error.name !== "AbortError") throw error;
}

function navigate() {
  current?.leave();
  const signedIn = sessionStorage.getItem("token") !== null;
  $("#sign-in").hidden = signedIn;
  $("#shell").hidden = !signedIn;
  $("#trouble").hidden = true;
  if (!signedIn) {
    fill($("main"), []);
    return $("#token").focus();
  }
  const [name, query] = location.hash.slice(2).split(/\?(.*)/s);
  const [section, open] = PAGES.get(name) ?? PAGES.get("overview");
  for (const link of document.querySelectorAll("nav a")) {
    if (link.hash === to(section)) link.setAttribute("aria-current", "page");
    else link.removeAttribute("aria-current");
  }
  current = new Page(new URLSearchParams(query));
  open(current).catch(ignoreLeaving);
}

function signOut(reason) {
  sessionStorage.removeItem("token");
  $("#refusal").textContent = reason;
  navigate();
}

$("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  // A header is bytes, and the daemon reads them as UTF-8.
  const token = String.fromCharCode(...new TextEncoder().encode($("#token").value.trim()));
  $("#token").value = "";
  // A header cannot carry a control character, and no token holds one.
  if (!/^[ -~\x80-\xff]+$/.test(token)) return signOut("That is not the token.");
  sessionStorage.setItem("token", token);
  navigate();
};
$("#sign-out").onclick = () => signOut("");

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "";
$("#theme").onclick = () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const wanted = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  // Going back to the system's choice means following it again.
  root.dataset.theme = wanted === system ? "" : wanted;
  localStorage.setItem("theme", root.dataset.theme);
};

addEventListener("hashchange", navigate);
setInterval(refreshTimes, 1000);
navigate();
