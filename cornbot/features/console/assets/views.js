// Each function turns the daemon's answer for one page into that page's elements.

function overviewPage({ depths, days, runs, page, approvals, ...bot }, query) {
  const today = days.at(-1);
  const waits = runs.map((run) => run.timings.first_chunk).filter((ms) => ms != null);
  const median = waits.sort((a, b) => a - b)[waits.length >> 1];
  const fact = (label, value) => h(".row", h("span.soft", label), h("b", value));
  return [
    heading(
      "Overview",
      dotted(foreign(bot.user_id), `version ${bot.version}`, ["started ", ago(bot.started_at)]),
      h(".when-online", pill(bot.ready ? "connected" : "not ready")),
      h(".when-offline", pill("not answering")),
    ),
    !bot.ready && h("p.alert", bot.status),
    approvals.map(approvalCard),
    h(
      ".tiles",
      tile("Running now", depths.running, `${exact(depths.waiting)} waiting`),
      tile("Turns today", exact(today.turns), "since midnight UTC"),
      tile("Tokens today", exact(tokensOf(today)), `cost ${money(today)}`),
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
        fact("Waiting for a turn", depths.waiting),
        fact("Outbox", depths.outbox),
        fact("Oldest unsent", depths.outbox_since ? ago(depths.outbox_since) : "none"),
      ),
    ),
    card("Latest runs", null, runs.length ? runs.map(runRow) : empty("Nobody has asked yet."), pager(page, query)),
  ];
}

function roomsPage({ rooms, page }, query) {
  const isOneRoom = query.has("id");
  const roomCard = (room) => {
    const { total, size } = room.page;
    const all = { href: to("rooms", { id: room.room_id ?? "" }) };
    const section = card(
      roomName(room),
      room.room_id && [room.is_encrypted && tag("encrypted"), room.is_joined ? counted(room.members, "member") : tag("left")],
      room.sessions.map((session) => sessionRow(session)),
      !total && empty("Nothing has been said here."),
      isOneRoom ? pager(room.page, query) : total > size && h("a.row.more.soft.small", all, `All ${counted(total, "conversation")}`),
    );
    section.dataset.key = room.room_id ?? "";
    return section;
  };
  return [
    heading("Rooms", isOneRoom ? h("a", { href: to("rooms") }, "All rooms") : "And their threads"),
    rooms.length
      ? h(isOneRoom ? ".stack" : ".columns.halves", rooms.map(roomCard))
      : h(".card", empty("The bot is in no room yet. Invite it to one.")),
    page && pager(page, query),
  ];
}

function sessionPage(session, query) {
  const { messages, runs, page } = session;
  const run = (entry) =>
    h(
      "a.row",
      { href: to("run", { id: entry.id }) },
      twoLines(questionOf(entry), dotted(ago(entry.created_at), entry.model)),
      runPill(entry),
      h(".figure", duration(entry.timings.ended)),
    );
  const room = h("a", { href: to("rooms", { id: session.room_id ?? "" }) }, roomName(session));
  return [
    heading(
      sessionName(session),
      dotted(room, session.workspace && `workspace ${session.workspace}`),
      session.workspace_state && pill(session.workspace_state),
    ),
    h(
      ".columns.uneven",
      card(
        "Transcript",
        counted(page.total, "message"),
        pager(page, query),
        messages.length ? conversation(messages) : empty("This session is empty."),
        pager(page, query),
      ),
      card("Runs", null, runs.length ? runs.map(run) : empty("None is kept."), pager(session.runs_page, query)),
    ),
  ];
}

function workspacesPage({ workspaces }, query) {
  const resource = ({ kind, name, tools, error, note }) =>
    h(
      ".row",
      h("", line("p", foreign(name)), (error || note) && h("p.soft.small.text", foreign(error || note))),
      tools > 0 && h("span.soft.small", counted(tools, "tool")),
      tag(kind),
      error ? pill("failed") : note && pill("incomplete"),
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
      pager(space.page, query),
    );
  };
  return [
    heading("Workspaces", "A dirty session still uses older context, until !context refresh"),
    workspaces.length
      ? h(".columns.halves", workspaces.map(workspace))
      : h(".card", empty("None is set up. Add a [workspaces.NAME] table to the configuration.")),
  ];
}

function vaultResults({ archives, page, words }, query) {
  const row = ({ path, title, text, room, day, hit_position: at }) =>
    h(
      "a.row",
      { href: to("archive", at == null ? { path } : { path, at, q: query.get("q") }) },
      twoLines(foreign(title), h("bdi", highlighted(text, words))),
      room && line(".wide.soft.small", foreign(room)),
      h(".figure", foreign(day)),
    );
  const nothing = words.length ? "No archive holds those words." : "!clear files archives here.";
  return card(
    words.length ? "Best matches" : "Newest",
    counted(page.total, "archive"),
    archives.length ? archives.map(row) : empty(nothing),
    pager(page, query),
  );
}

function archivePage({ path, title, room, messages, page, words }, query) {
  const vault = h("a", { href: to("vault") }, "Vault");
  return [
    heading(foreign(title), dotted(vault, room && foreign(room))),
    card(
      foreign(path),
      null,
      pager(page, query),
      messages.length ? conversation(messages, words) : empty("This archive is empty."),
      pager(page, query),
    ),
  ];
}

function usagePage({ total, days, models, users, rooms }, query) {
  const { turns, prompt_tokens: input, completion_tokens: output, unpriced_tokens: unpriced } = total;
  const choice = (count) => {
    const current = count === days.length ? "true" : null;
    return h("a", { href: to("usage", { days: count }), "aria-current": current }, `${count} days`);
  };
  const perTurn = (tokens) => `${exact(Math.round(tokens / (turns || 1)))} a turn`;
  return [
    heading("Usage", `${counted(tokensOf(total), "token")}, by UTC day`, h(".choices", [7, 30, 90].map(choice))),
    h(
      ".tiles",
      tile("Turns", exact(turns), `${short(turns / days.length)} a day`),
      tile("Input tokens", exact(input), perTurn(input)),
      tile("Output tokens", exact(output), perTurn(output)),
      tile("Cost", money(total), unpriced ? `no price for ${counted(unpriced, "token")}` : "in US dollars"),
    ),
    card("Tokens", legend(), usageChart(days, "tall")),
    h(
      ".columns",
      shares("By model", models, total, "None", query),
      shares("By person", users, total, "The API, and the bot itself", query),
      shares("By room", rooms, total, "No room", query),
    ),
  ];
}
