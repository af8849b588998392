// Signing in, moving between pages, and asking the daemon.

const $ = (selector) => document.querySelector(selector);
const root = document.documentElement;
const POLL_MS = 1500;
const SEARCH_POLL_MS = 3000;
const TYPING_PAUSE_MS = 200;
const DEADLINE_MS = 20_000;

/** One visit to a page. Leaving it ends all that it started. */
class Page {
  #visit = new AbortController();
  #wake = () => {};
  #refreshes = 0;

  constructor(query) {
    this.query = query;
  }

  leave() {
    this.#visit.abort();
  }

  show(...parts) {
    return fill($("main"), parts);
  }

  /** Ask the daemon again now, and discard an answer that is on its way. */
  refresh() {
    this.#refreshes++;
    this.#wake();
  }

  async pause(ms, { wakeable = false } = {}) {
    await new Promise((resolve) => {
      setTimeout(resolve, ms);
      if (wakeable) this.#wake = resolve;
    });
    this.#visit.signal.throwIfAborted();
  }

  request(path, { deadline } = {}) {
    return askDaemon(path, { signal: AbortSignal.any([this.#visit.signal, deadline].filter(Boolean)) });
  }

  /** Keep `target` up to date with a view. With `once`, only check afterwards that the daemon answers. */
  async poll(view, target, draw, { once = false, everyMs = POLL_MS } = {}) {
    let drawn, drawnQuery;
    while (true) {
      const [query, refreshes] = [String(this.query), this.#refreshes];
      const isCurrent = once && query === drawnQuery;
      try {
        const path = isCurrent ? "console/ping" : `console/${view}?${query}`;
        const text = await (await this.request(path, { deadline: AbortSignal.timeout(DEADLINE_MS) })).text();
        showTrouble(null);
        if (refreshes !== this.#refreshes) continue;
        if (!isCurrent && (text !== drawn || query !== drawnQuery)) {
          redraw(target, draw(JSON.parse(text), this.query));
          if (query !== drawnQuery) scrollToHit(target);
          [drawn, drawnQuery] = [text, query];
        }
      } catch (error) {
        this.#visit.signal.throwIfAborted();
        showTrouble(error);
        // What the page shows may have been erased.
        if (error.status === 404) {
          fill(target, []);
          drawn = drawnQuery = undefined;
        }
      }
      do await this.pause(everyMs, { wakeable: true });
      while (document.hidden);
    }
  }
}

/** Throws an error that has a `status` if the daemon refused, and one without if it did not answer. */
async function askDaemon(path, options) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  if (response.status === 401) signOut("That is not the token.");
  if (response.status === 403) signOut("The console needs http.token, not a scoped token.");
  const { error } = await response.json();
  throw Object.assign(new Error(error.message), { status: response.status });
}

function showTrouble(error) {
  const isOffline = Boolean(error) && !error.status;
  root.classList.toggle("offline", isOffline);
  showNotice($("#trouble"), isOffline ? "cornbot is not answering, so this page is out of date. Trying again…" : error?.message);
}

function showNotice(notice, text = "") {
  notice.hidden = !text;
  if (notice.textContent !== text) notice.textContent = text;
}

function redraw(target, parts) {
  const focused = document.activeElement;
  updateChildren(target, [...h("", [parts]).childNodes]);
  // A row that has moved within its list has lost the focus.
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
}

function scrollToHit(target) {
  (target.querySelector(".hit mark") ?? target.querySelector(".hit"))?.scrollIntoView({ block: "center" });
}

/** What the buttons do. A request that fails is not sent again, since its moment may have passed. */
const ACTIONS = {
  stop: ({ id }) => post("Stop", `api/v2/runs/${encodeURIComponent(id)}/cancel`),
  decide: (body) => post("The decision", "console/decide", body),
  forget: (body) =>
    confirm("Erase this message from memory for good, with the answers that drew on it? It stays in its room, transcript and archive.") &&
    post("Erasing", "console/forget", body),
};

async function post(what, path, body = {}) {
  showNotice($("#failure"));
  try {
    await askDaemon(path, { method: "POST", body: JSON.stringify(body), signal: AbortSignal.timeout(DEADLINE_MS) });
  } catch (error) {
    const cause = error.status ? error.message : "cornbot did not answer. It will not be sent again.";
    showNotice($("#failure"), `${what} failed. ${cause}`);
  }
  current.refresh();
}

function searchPage(view, title, note, placeholder, draw) {
  return (page) => {
    const box = h("input", { type: "search", placeholder, "aria-label": "Search" });
    const results = h("");
    let typing;
    box.value = page.query.get("q") ?? "";
    box.oninput = () => {
      page.query = new URLSearchParams({ q: box.value });
      history.replaceState(null, "", to(view, page.query));
      clearTimeout(typing);
      typing = setTimeout(() => page.refresh(), TYPING_PAUSE_MS);
    };
    page.show(heading(title, note), box, results);
    return page.poll(view, results, draw, { everyMs: SEARCH_POLL_MS });
  };
}

const polled = (view, draw, options) => (page) => page.poll(view, page.show(), draw, options);
/** For each page, the link in the menu that it belongs under, and the function that opens it. */
const PAGES = new Map([
  ["overview", ["overview", polled("overview", overviewPage)]],
  ["rooms", ["rooms", polled("rooms", roomsPage)]],
  ["session", ["rooms", polled("session", sessionPage)]],
  ["run", ["rooms", runPage]],
  ["workspaces", ["workspaces", polled("workspaces", workspacesPage)]],
  ["vault", ["vault", searchPage("vault", "Vault", "Conversations that have been cleared or folded", "Search every archive", vaultResults)]],
  ["archive", ["vault", polled("archive", archivePage, { once: true })]],
  ["memory", ["memory", searchPage("memory", "Memory", "What the bot remembers, in every room", "Search memory", memoryResults)]],
  ["given", ["memory", polled("given", givenPage)]],
  ["usage", ["usage", polled("usage", usagePage)]],
]);
let current = null;

function ignoreLeaving(error) {
  if (error.name !== "AbortError") throw error;
}

function parseLocation() {
  const [name, query] = location.hash.slice(2).split(/\?(.*)/s);
  return { name, query: new URLSearchParams(query) };
}

function navigate() {
  current?.leave();
  const signedIn = sessionStorage.getItem("token") !== null;
  $("#sign-in").hidden = signedIn;
  $("#shell").hidden = !signedIn;
  showNotice($("#failure"));
  if (!root.classList.contains("offline")) showTrouble(null);
  if (!signedIn) {
    fill($("main"), []);
    return $("#token").focus();
  }
  const { name, query } = parseLocation();
  const [section, open] = PAGES.get(name) ?? PAGES.get("overview");
  for (const link of document.querySelectorAll("nav a")) {
    if (link.hash === to(section)) link.setAttribute("aria-current", "page");
    else link.removeAttribute("aria-current");
  }
  current = new Page(query);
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

root.dataset.theme = localStorage.getItem("theme") ?? "";
$("#theme").onclick = () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const wanted = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  // Going back to the system's choice means following it again.
  root.dataset.theme = wanted === system ? "" : wanted;
  localStorage.setItem("theme", root.dataset.theme);
};

/** Turn one list's page in place, so that the rest of the page and the focus stay where they are. */
function turnPage(event, link) {
  event.preventDefault();
  history.pushState(null, "", link.hash);
  current.query = parseLocation().query;
  current.refresh();
  const list = link.closest(".card, main");
  if (list.getBoundingClientRect().top < 0) list.scrollIntoView();
}

$("main").onclick = (event) => {
  const pageLink = event.target.closest(".pager a");
  if (pageLink && !event.ctrlKey && !event.metaKey) turnPage(event, pageLink);
  const button = event.target.closest("[data-action]");
  // The second half of a double click could land on the next call, which has moved up.
  if (button && event.detail < 2) ACTIONS[button.dataset.action](JSON.parse(button.dataset.details));
};
$("main").onpointerover = showDayFigures;
$("main").addEventListener("focusin", showDayFigures);

addEventListener("hashchange", navigate);
setInterval(refreshTimes, 1000);
navigate();
