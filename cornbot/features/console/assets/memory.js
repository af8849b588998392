// The memory pages: search, and the old messages that an answer was given.

function memoryResults({ messages, answers, page }, query) {
  if (messages) {
    return card(
      "Best matches",
      counted(page.total, "message"),
      messages.map((message) => rememberedMessage(message)),
      !messages.length && empty("Nothing in memory holds those words."),
      pager(page, query),
    );
  }
  const answerRow = (row) =>
    h(
      "a.row",
      { href: to("given", { session: row.session, answer: row.answer }) },
      twoLines(questionOf(row), dotted(roomName(row), counted(row.given, "old message"))),
      h(".figure", ago(row.created_at)),
    );
  return card(
    query.has("message") ? "Answers that were given this message" : "Answers that were given old messages",
    counted(page.total, "answer"),
    answers.length ? answers.map(answerRow) : empty("There are none. !memory on turns memory on in a room."),
    pager(page, query),
  );
}

function givenPage({ session, question, answer, messages, no_longer_remembered: gone }) {
  const transcript = h("a", { href: to("session", { key: session }) }, "transcript");
  return [
    heading("What this answer was given", dotted(h("a", { href: to("memory") }, "Memory"), transcript)),
    card(
      "The turn",
      null,
      h(
        ".inset.messages",
        h(".message", h("p.text", { dir: "auto" }, question || "The question is no longer stored.")),
        answer && h(".message.assistant", h("p.text", { dir: "auto" }, answer)),
      ),
    ),
    card(
      "Old messages",
      "the most relevant first",
      messages.map((message) => rememberedMessage(message, whyGiven(message))),
      gone > 0 && empty(`${counted(gone, "message")} that it was given can no longer be shown.`),
      !messages.length && !gone && empty("None."),
    ),
  ];
}

function whyGiven({ rank, by_tool, shared_words: words }) {
  if (by_tool) return `Result ${rank} of a search that the model made with its recall tool.`;
  const reason = words.length
    ? ["It shares words with the question: ", foreign(words.join(", ")), "."]
    : "This part shares no word with the question. A message can also match by meaning, date or speaker, or through the messages around it.";
  return [`Ranked ${rank}. `, reason];
}

function rememberedMessage(message, reason) {
  const { id, source, times_given: times } = message;
  const place = message.is_archive
    ? h("a", { href: to("archive", { path: source, at: message.position }) }, "archive")
    : h("a", { href: to("session", { key: source, at: id }) }, "transcript");
  const answers = times > 0 && h("a", { href: to("memory", { message: id }) }, `given to ${counted(times, "answer")}`);
  return h(
    ".row.remembered",
    { "data-key": `${id} ${message.by_tool}` },
    h(
      "",
      h("p.soft.small", dotted(speaker(message), message.room && foreign(message.room), message.at && ago(message.at))),
      h("p.text", { dir: "auto" }, highlighted(message.text, message.shared_words)),
      reason && h("p.small", reason),
      h("p.soft.small.links", dotted(place, answers)),
    ),
    actionButton("button", "Erase", "forget", { id }),
  );
}
