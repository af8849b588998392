// Bars for usage, and the waterfall of a run's start.

/** The least round number, at or above the value, whose quarters are round too. */
function ceiling(value) {
  const size = 10 ** Math.floor(Math.log10(Math.max(value, 4)));
  return size * [1, 1.2, 1.6, 2, 3, 4, 6, 8, 10].find((step) => step * size >= Math.max(value, 4));
}

const dayName = (day) =>
  new Date(day).toLocaleDateString("en", { month: "short", day: "numeric", timeZone: "UTC" });
const legend = () => [h("i.key.input"), "Input", h("i.key.produced"), "Output"];

function usageChart(days, size = "") {
  const top = ceiling(Math.max(100, ...days.map(tokensOf)));
  const bars = days.map((day) => {
    const label =
      `${dayName(day.name)}: ${counted(day.turns, "turn")}, ` +
      `${exact(day.prompt_tokens)} tokens in, ${exact(day.completion_tokens)} out, cost ${money(day)}`;
    return h(
      ".day",
      { role: "img", "aria-label": label, tabindex: -1 },
      h("i.produced", { style: { height: percent(day.completion_tokens, top) } }),
      h("i.input", { style: { height: percent(day.prompt_tokens, top) } }),
    );
  });
  const dates = [days[0], days[days.length >> 1], days.at(-1)];
  return h(
    ".inset",
    h("p.soft.small.reading", "Point at a day for its figures."),
    h(
      `.chart.${size}`,
      h(".scale", [0, 1, 2, 3, 4].map((step) => h("span", short((top * step) / 4)))),
      h(".bars", { style: { "--count": days.length } }, bars),
      h(".dates", dates.map((day) => h("span", dayName(day.name)))),
    ),
  );
}

function showDayFigures({ target }) {
  const day = target.closest?.(".day");
  if (day) day.closest(".inset").querySelector(".reading").textContent = day.ariaLabel;
}

/** One page of a usage list. With the row for the others, it adds up to the period's total. */
function shares(title, { rows, others, page }, total, nameless, query) {
  const row = (name, entry) =>
    h(
      ".row",
      h("", line("p", name), h(".share", h("i.input", { style: { width: percent(tokensOf(entry), tokensOf(total)) } }))),
      h(".figure", h("p.tokens", exact(tokensOf(entry))), h("p", money(entry))),
    );
  return card(
    title,
    "tokens and cost",
    rows.map((entry) => row(entry.name ? foreign(entry.name) : nameless, entry)),
    others && row(counted(others.count, "other"), others),
    !rows.length && empty("Nothing in this period."),
    pager(page, query),
  );
}

const TASKS = {
  claim: "Claim",
  history: "Build history",
  save_input: "Save input",
  model: "Resolve model",
  workspace: "Resolve workspace",
  gate: "Context gate",
};

/** A long wait for the model runs off the edge: drawn whole, it would leave the rest slivers. */
function waterfall(timings, elapsed) {
  const spans = Object.entries(TASKS)
    .filter(([name]) => Array.isArray(timings[name]))
    .map(([name, label]) => [label, ...timings[name], name === "gate" ? "waited" : "input"]);
  if (timings.model_called != null) {
    const end = timings.first_chunk ?? timings.ended ?? Math.max(elapsed, timings.model_called);
    spans.push(["First chunk", timings.model_called, end, "produced"]);
  }
  if (!spans.length) return empty("No task has finished yet.");
  const last = Math.max(...spans.map((span) => span[2]));
  const whole = ceiling(Math.min(last, 2 * (timings.model_called ?? last)));
  const rows = spans.map(([label, begin, end, kind]) => {
    const style = { left: percent(begin, whole), width: percent(Math.min(end, whole) - begin, whole) };
    const bar = h(`i.${kind}.${end > whole ? "beyond" : ""}`, { style });
    return [h("span", label), h(".track", bar), h(".figure", duration(end - begin))];
  });
  const ticks = [0, whole / 2, whole].map((ms) => h("span", ms ? duration(ms) : "0"));
  return h(".inset.waterfall", rows, h(".ticks", ticks));
}
