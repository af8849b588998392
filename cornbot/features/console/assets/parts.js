// The pieces that several pages use.

const TONES = {
  good: ["completed", "ready", "started", "connected"],
  busy: ["in_progress", "queued", "starting", "requested", "waiting"],
  warn: ["cancelling", "dirty"],
  bad: ["failed", "not ready"],
};
const WORDS = { in_progress: "running", cancelled: "stopped", cancelling: "stopping" };

function pill(state, text = WORDS[state] ?? state) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(state));
  return h(`span.pill.${tone ?? ""}`, text);
}

const tag = (...text) => h("span.pill.plain", text);
const empty = (text) => h("p.empty", text);
const card = (title, aside, ...body) =>
  h("section.card", h("header", h("h2.line", title), aside && h(".inline.soft.small", aside)), body);
const tile = (label, value, note) =>
  h(".card.tile", h("p.soft.small", label), h("b.line", value), h("p.soft.small.line", note));
const heading = (title, note, ...aside) =>
  h("header.heading", h("", h("h1.line", title), h("p.soft", note)), h(".inline", aside));
const twoLines = (main, note) => h("", h("p.line", main), note && h("p.soft.small.line", note));

const roomName = (row) => (row.room_id ? foreign(row.room) : "HTTP API");
const sessionName = (row) =>
  row.room_id && !row.thread_root ? "Main timeline" : foreign(row.title || "Empty thread");

function sessionRow(session, note) {
  return h(
    "a.row",
    { href: to("session", { key: session.key }) },
    twoLines(sessionName(session), note),
    session.context && pill(session.context),
    session.active_run && session.context !== "waiting" && pill("in_progress"),
    h(".figure", ago(session.updated_at)),
  );
}

function runRow(run) {
  const who = run.user_id && foreign(run.user_id);
  return h(
    "a.row",
    { href: to("run", { id: run.id }) },
    twoLines(sessionName(run), dotted(roomName(run), who, run.model)),
    pill(run.status),
    h(".figure.wide", tokensOf(run.usage) ? `${short(tokensOf(run.usage))} tok` : "–"),
    h(".figure.wide", duration(run.timings.ended)),
    h(".figure", ago(run.created_at)),
  );
}

function highlighted(text, phrases) {
  const words = phrases.flatMap((phrase) => phrase.split(" ")).filter(Boolean);
  if (!words.length) return foreign(text);
  const escaped = words.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const pieces = text.split(new RegExp(`(${escaped.join("|")})`, "i"));
  return h("bdi", pieces.map((piece, at) => (at % 2 ? h("mark", piece) : piece)));
}
