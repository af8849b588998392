// The pages that are drawn afresh from what the daemon answers.

function overviewPage({ depths, days, runs, ...bot }) {
  const today = days.at(-1);
  const waits = runs.map((run) => run.timings.first_chunk).filter((ms) => ms != null);
  const median = waits.sort((a, b) => a - b)[waits.length >> 1];
  const fact = (label, value) => h(".row", h("span.soft", label), h("b", value));
  return [
    heading(
      "Overview",
      dotted(foreign(bot.user_id), `version ${bot.version}`, ["started ", ago(bot.started_at)]),
      pill(bot.ready ? "connected" : "not ready"),
    ),
    !bot.ready && h("p.alert", bot.status),
    h(
      ".tiles",
      tile("Running now", depths.running, `${counted(depths.queue, "message")} queued`),
      tile("Turns today", short(today.turns), "since midnight UTC"),
      tile("Tokens today", short(tokensOf(today)), `${short(today.completion_tokens)} of output`),
      tile("First chunk", duration(median), `median of ${counted(waits.length, "run")}`),
    ),
    h(
      ".columns.uneven.level",
      card("Tokens, last 14 days", legend(), usageChart(days)),
      card(
        "Health",
        null,
        fact("Last sync", bot.last_sync ? ago(bot.last_sync) : "never"),
        fact("Inbox", depths.inbox),
        fact("Waiting for a key", depths.undecrypted),
        fact("Waiting for a turn", depths.queue),
        fact("Outbox", depths.outbox),
        fact("Oldest unsent", depths.outbox_since ? ago(depths.outbox_since) : "none"),
      ),
    ),
    card("Latest runs", null, runs.length ? runs.map(runRow) : empty("Nobody has asked yet.")),
  ];
}

function roomsPage({ rooms, limit }, query) {
  const single = query.has("id");
  const roomCard = (room) =>
    card(
      room.id ? foreign(room.name) : "HTTP API",
      room.id && [room.encrypted ? tag("encrypted") : null, counted(room.members, "member")],
      room.newest.map((session) => sessionRow(session)),
      !room.newest.length && empty("Nothing has been said here."),
      room.newest.length === limit &&
        (single
          ? empty(`These are the newest ${limit}. "cornbot sessions" lists them all.`)
          : h("a.row.more.soft.small", { href: to("rooms", { id: room.id }) }, "More threads")),
    );
  return [
    heading("Rooms", single ? h("a", { href: to("rooms") }, "All rooms") : "And their threads"),
    rooms.length
      ? h(single ? ".stack" : ".columns.halves", rooms.map(roomCard))
      : h(".card", empty("The bot is in no room yet. Invite it to one.")),
  ];
}

function sessionPage(session) {
  const message = ({ role, sender, text, created_at }) =>
    h(
      role === "assistant" ? ".message.assistant" : ".message",
      h(
        "p.soft.small",
        dotted(role === "assistant" ? "cornbot" : foreign(sender ?? "API"), ago(created_at)),
      ),
      h("p.text", { dir: "auto" }, text),
    );
  const run = (entry) =>
    h(
      "a.row",
      { href: to("run", { id: entry.id }) },
      twoLines(ago(entry.created_at), entry.model),
      pill(entry.status),
      h(".figure", duration(entry.timings.ended)),
    );
  const room = h("a", { href: to("rooms", { id: session.room_id ?? "" }) }, roomName(session));
  return [
    heading(
      sessionName(session),
      dotted(room, session.workspace && `workspace ${session.workspace}`),
      session.context && pill(session.context),
    ),
    h(
      ".columns.uneven",
      card(
        "Transcript",
        session.cut && `the last ${session.messages.length} messages`,
        session.messages.length
          ? h(".inset.messages", session.messages.map(message))
          : empty("This session is empty."),
      ),
      card("Runs", null, session.runs.length ? session.runs.map(run) : empty("None is kept.")),
    ),
  ];
}

function workspacesPage({ workspaces }) {
  const resource = ({ kind, name, tools, error }) =>
    h(
      ".row",
      h("", h("p.line", foreign(name)), error && h("p.soft.small.text", foreign(error))),
      tools > 0 && h("span.soft.small", counted(tools, "tool")),
      tag(kind),
      error && pill("failed"),
    );
  const workspace = (space) => {
    const state = space.state === "started" && !space.reported ? "starting" : space.state;
    const counts = ["waiting", "ready", "dirty"].map((name) =>
      pill(space.counts[name] ? name : "", `${space.counts[name] ?? 0} ${name}`),
    );
    return card(
      space.name,
      [`generation ${space.generation}`, pill(state)],
      h(".inset.stack", h(".wrap", counts), space.error && h("p.alert", foreign(space.error))),
      space.resources.map(resource),
      space.sessions.length > 0 && h("header", h("h2", "Sessions")),
      space.sessions.map((session) => sessionRow(session, roomName(session))),
    );
  };
  return [
    heading("Workspaces", "A dirty session still uses older context, until /context refresh"),
    workspaces.length
      ? h(".columns.halves", workspaces.map(workspace))
      : h(".card", empty("None is set up. Add a [workspaces.NAME] table to the configuration.")),
  ];
}

function vaultResults({ archives, total, phrases }) {
  const row = (archive) =>
    h(
      "a.row",
      { href: to("archive", { path: archive.path }) },
      twoLines(foreign(archive.title), highlighted(archive.text, phrases)),
      archive.room && h(".wide.soft.small.line", foreign(archive.room)),
      h(".figure", foreign(archive.day)),
    );
  const nothing = phrases.length ? "No archive holds those words." : "/clear files archives here.";
  return card(
    phrases.length ? "Best matches" : "Newest",
    counted(total, "archive"),
    archives.length ? archives.map(row) : empty(nothing),
  );
}

function archivePage({ path, title, room, text }) {
  const vault = h("a", { href: to("vault") }, "Vault");
  return [
    heading(foreign(title), dotted(vault, room && foreign(room))),
    card(foreign(path), null, h("p.inset.text.output", text)),
  ];
}

function usagePage({ days, models, users, rooms }) {
  const sum = (field) => days.reduce((total, day) => total + day[field], 0);
  const [turns, input, output] = ["turns", "prompt_tokens", "completion_tokens"].map(sum);
  const busiest = days.reduce((a, b) => (tokensOf(a) > tokensOf(b) ? a : b));
  const choice = (count) => {
    const current = count === days.length ? "true" : null;
    return h("a", { href: to("usage", { days: count }), "aria-current": current }, `${count} days`);
  };
  const each = (tokens) => `${short(Math.round(tokens / (turns || 1)))} a turn`;
  return [
    heading("Usage", "By UTC day", h(".choices", [7, 30, 90].map(choice))),
    h(
      ".tiles",
      tile("Turns", short(turns), `${short(turns / days.length)} a day`),
      tile("Input tokens", short(input), each(input)),
      tile("Output tokens", short(output), each(output)),
      tile("Busiest day", turns ? dayName(busiest.name) : "–", `${short(tokensOf(busiest))} tokens`),
    ),
    card("Tokens", legend(), usageChart(days, "tall")),
    h(
      ".columns",
      shares("By model", models, "None"),
      shares("By person", users, "The API, and the bot itself"),
      shares("By room", rooms, "No room"),
    ),
  ];
}
