// The pieces that several pages use.

const TONES = {
  good: ["completed", "ready", "started", "connected"],
  busy: ["in_progress", "queued", "starting", "requested", "waiting"],
  warn: ["cancelling", "dirty", "needs approval", "incomplete"],
  bad: ["failed", "not ready", "not answering"],
};
const WORDS = { in_progress: "running", cancelled: "stopped", cancelling: "stopping" };

function pill(state, text = WORDS[state] ?? state) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(state));
  return h(`span.pill.${tone ?? ""}`, text);
}

const tag = (...text) => h("span.pill.plain", text);
const empty = (text) => h("p.empty", text);
const card = (title, aside, ...body) =>
  h("section.card", h("header", line("h2", title), aside && h(".inline.soft.small", aside)), body);
const tile = (label, value, note) =>
  h(".card.tile", h("p.soft.small", label), h("b", value), h("p.soft.small", note));
const heading = (title, note, ...aside) =>
  h("header.heading", h("", line("h1", title), h("p.soft", note)), h(".inline", aside));
const twoLines = (main, note) => h("", line("p", main), note && line("p.soft.small", note));

const roomName = (row) => (row.room_id ? foreign(row.room) : "HTTP API");
const sessionName = (row) =>
  row.room_id && !row.thread_root ? "Main timeline" : foreign(row.title || "Empty thread");

const questionOf = (row) => (row.question ? foreign(row.question) : "The question is no longer stored");
const runPill = (run) => pill(run.needs_approval ? "needs approval" : run.status);

/** A button that app.js handles by the name `action`, passing it `details`. */
function actionButton(name, label, action, details) {
  const encoded = JSON.stringify(details);
  return h(name, { "data-action": action, "data-details": encoded, "data-key": `${action} ${encoded}` }, label);
}

/** Links to the other pages of a list, or nothing if it has only one. */
function pager({ parameter, number, size, total }, query) {
  if (total <= size) return null;
  const last = Math.ceil(total / size);
  const link = (label, title, target) => {
    if (target === number || target < 1 || target > last) return null;
    const changed = new URLSearchParams(query);
    changed.set(parameter, target);
    const href = `${location.hash.split("?")[0]}?${changed}`;
    return h("a", { href, title, "aria-label": title, "data-key": title }, label);
  };
  const range = `${exact((number - 1) * size + 1)}–${exact(Math.min(number * size, total))} of ${exact(total)}`;
  return h(
    ".row.pager.small",
    h("span.soft", range),
    link("«", "First page", 1),
    link("‹ Back", "Previous page", number - 1),
    link("Next ›", "Next page", number + 1),
    link("»", "Last page", last),
  );
}

/** Anyone can choose any name, so a person's id is always shown, and only the bot gets a label. */
function speaker({ kind, name, sender }) {
  if (kind === "assistant") return ["cornbot ", tag("bot")];
  if (kind === "note") return "A note in the file";
  const id = sender && sender !== name && h("code", foreign(sender));
  const who = name || id ? [name && foreign(name), " ", id] : "API";
  return kind === "quote" ? ["Quoted: ", who] : who;
}

function conversation(messages, words = []) {
  const bubble = (message) =>
    h(
      `.message.${message.kind === "assistant" ? "assistant" : ""}.${message.is_hit ? "hit" : ""}`,
      { "data-key": message.key },
      h("p.soft.small", dotted(speaker(message), message.at && ago(message.at))),
      h("p.text", { dir: "auto" }, highlighted(message.text, words)),
      message.chars_left_out > 0 && h("p.soft.small", `${counted(message.chars_left_out, "more character")} not shown`),
    );
  return h(".inset.messages", messages.map(bubble));
}

function approvalCard(call) {
  const block = (label, text) => h("", h("p.soft.small", label), h("pre", text));
  const button = (name, label, decision) => actionButton(name, label, "decide", { id: call.id, decision });
  const deadline = call.expires_at && `times out at ${new Date(call.expires_at * 1000).toLocaleTimeString()}`;
  const asker = call.user_id && ["for ", foreign(call.user_id)];
  return h(
    "section.card.approval",
    { "data-key": call.id },
    h("header", h("h2", "Run ", foreign(call.tool), " in ", foreign(call.workspace), "?"), pill("needs approval")),
    h(
      ".inset.stack",
      h("p.soft.small.links", dotted(asker, h("a", { href: to("run", { id: call.run_id }) }, roomName(call)), deadline)),
      call.was_started_before && h("p.alert", "The same call was started once already, before the answer was interrupted."),
      call.arguments.map(({ name, label, text }) => block(name + label, text)),
      call.diff && block("The change", call.diff),
      h(
        ".wrap",
        button("button.primary", "Allow", "allow"),
        button("button", "Deny", "deny"),
        button("button", "Always in this conversation", "always"),
      ),
    ),
  );
}

function sessionRow(session, note) {
  return h(
    "a.row",
    { href: to("session", { key: session.key }) },
    twoLines(sessionName(session), note),
    session.workspace_state && pill(session.workspace_state),
    session.active_run && session.workspace_state !== "waiting" && runPill({ ...session, status: "in_progress" }),
    h(".figure", ago(session.updated_at)),
  );
}

function runRow(run) {
  const who = run.user_id && foreign(run.user_id);
  return h(
    "a.row",
    { href: to("run", { id: run.id }) },
    twoLines(questionOf(run), dotted(roomName(run), who, run.model)),
    runPill(run),
    h(".figure.wide", tokensOf(run.usage) ? `${short(tokensOf(run.usage))} tok` : "–"),
    h(".figure.wide", duration(run.timings.ended)),
    h(".figure", ago(run.created_at)),
  );
}

function highlighted(text, words) {
  if (!words.length) return text;
  const escaped = words.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const pieces = text.split(new RegExp(`(${escaped.join("|")})`, "i"));
  return pieces.map((piece, index) => (index % 2 ? h("mark", piece) : piece));
}
