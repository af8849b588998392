// One run, followed live.

const ENDED = ["completed", "failed", "cancelled"];
const LONGEST_LOG = 500;

async function runPage(page) {
  const path = `api/v2/runs/${encodeURIComponent(page.query.get("id"))}`;
  const summary = h(".stack");
  const output = h("p.inset.text.output.writing", { dir: "auto" });
  const log = h(".log");
  page.show(summary, h(".columns.uneven", card("Answer", null, output), card("Log", null, log)));
  const follow = async () => {
    await followRun(page, path, writer(output), logger(log));
    output.classList.remove("writing");
  };
  // Polling goes on after the run has ended, because another run may take over its answer.
  await Promise.all([page.poll("run", summary, runSummary), follow()]);
}

function runSummary(run) {
  const { timings, usage } = run;
  const hasEnded = ENDED.includes(run.status);
  const elapsed = timings.ended ?? (hasEnded ? null : (run.now - run.created_at) * 1000);
  const session = h("a", { href: to("session", { key: run.session }) }, roomName(run), " · transcript");
  const given = h("a", { href: to("given", { session: run.session, answer: run.message_id }) }, `given ${counted(run.given, "old message")}`);
  const next = h("a", { href: to("run", { id: run.next_run }) }, "Open the new run");
  return [
    heading(
      questionOf(run),
      dotted(session, run.user_id && foreign(run.user_id), run.given > 0 && given),
      runPill(run),
      !hasEnded && actionButton("button.danger", "Stop", "stop", { id: run.id }),
    ),
    run.next_run && h("p.alert.links", "Another run has taken over this answer. ", next),
    run.approvals.map(approvalCard),
    run.error && h("p.alert", foreign(run.error)),
    h(
      ".tiles",
      tile("Model", run.model ?? "–", run.id),
      tile("First chunk", duration(timings.first_chunk), `model called at ${duration(timings.model_called)}`),
      tile("Duration", duration(elapsed), ["began ", ago(run.created_at)]),
      tile("Tokens", tokensOf(usage) ? exact(tokensOf(usage)) : "–", `${exact(usage.completion_tokens ?? 0)} of output`),
    ),
    card("Startup", "from the request to the first chunk", waterfall(timings, elapsed)),
  ];
}

/** Hands each chunk to the readers, and after a break resumes where it was. */
async function followRun(page, path, ...readers) {
  let last = null;
  while (true) {
    try {
      const response = await page.request(`${path}/stream${last ? `?last_seq=${last}` : ""}`);
      for await (const { id, event, data } of serverEvents(response)) {
        last = id;
        for (const read of readers) read(event, JSON.parse(data), id);
        if (event === "done") return;
      }
    } catch (error) {
      if (error.status === 404) return;
    }
    await page.pause(1000);
  }
}

async function* serverEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const blocks = (rest + read.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const fields = block.split("\n").map((line) => line.split(/: (.*)/s, 2));
      const event = Object.fromEntries(fields);
      if (event.data) yield event;
    }
  }
}

/** A transient text is a delta. A durable one stands for the deltas before it. */
function writer(output) {
  let draft = output.appendChild(new Text());
  return (event, { text, persistence }) => {
    if (event === "retry") draft.data = "";
    if (!text || ["thinking", "notice", "tool.result"].includes(event)) return;
    if (persistence === "durable") {
      setText(draft, text);
      draft = output.appendChild(new Text());
    } else {
      if (!draft.data && draft.previousSibling?.data.trim()) draft.before("\n\n");
      draft.appendData(text);
    }
  };
}

/** A line for each chunk, with a stretch of deltas counted on one. */
function logger(log) {
  let previous, times, count;
  return (event, data, id) => {
    if (event === previous && ["text.delta", "thinking", "stream_event"].includes(event)) {
      count.textContent = ` ×${++times}`;
      return;
    }
    [previous, times, count] = [event, 1, h("span.soft")];
    const detail = event === "notice" ? data.text : (data.payload?.name ?? data.status);
    const note = typeof detail === "string" && foreign(detail);
    log.append(h(".row", twoLines([h("code", event), count], note), h(".figure", `#${id}`)));
    if (log.childElementCount > LONGEST_LOG) log.firstChild.remove();
  };
}
