"""Checks what must happen exactly once: reminders, webhooks, tool calls and folds."""

from collections import Counter

from bench.chaos import script
from bench.chaos.checker.reading import Form, Problem
from bench.chaos.evidence import Kind


def check(reading):
    yield from _posted_once(reading, "reminder", Form.REMINDER, script.REMINDER, Kind.REMINDER)
    yield from _posted_once(reading, "webhook", Form.WEBHOOK, script.WEBHOOK, Kind.WEBHOOK)
    yield from _posted_once(
        reading, "approval", Form.APPROVAL, script.TOOL, Kind.APPROVED, Kind.DENIED
    )
    yield from _check_tools(reading)
    yield from _check_folds(reading)


def coverage(reading):
    unknown = [name for name, told in _tool_results(reading).items() if _is_unknown(told)]
    return {"Approved calls cut short by a crash, of which the model was told": len(unknown)}


def _posted_once(reading, problem, form, label_kind, *kinds):
    due, posted = {action.name for action in reading.actions_of(*kinds)}, Counter()
    for post in reading.posts_of(form):
        names = set(script.names_in(" ".join([*post.drafts, post.text]), label_kind))
        if len(names) != 1 or not names <= due:
            yield Problem("stray", f"{post.event_id}: {post.text!r}")
            continue
        [name] = names
        posted[name] += 1
        if post.place != reading.place_of(name):
            yield Problem("misplaced", f"the {problem} of {name} is in {post.place}")
    for name in sorted(due):
        if posted[name] != 1:
            yield Problem(problem, f"{name} is posted {posted[name]} times")


def _check_tools(reading):
    results = _tool_results(reading)
    for action in reading.actions_of(Kind.APPROVED, Kind.DENIED):
        runs = reading.evidence.tallies[action.name].count(script.MARK)
        told = results.get(action.name, set())
        if action.kind is Kind.DENIED:
            is_right = runs == 0 and told == {"An operator denied this call, so it did not run."}
        elif _is_unknown(told):
            # Nobody can know whether a call that a crash cut short has run. It is not repeated.
            is_right = runs <= 1
        else:
            done = f"Replaced 1 passage in {script.tally_file(action.name)}."
            is_right = runs == 1 and told == {done}
        if not is_right:
            yield Problem("tool", f"{action.name} ({action.kind}) ran {runs} times: {told}")


def _tool_results(reading):
    """Everything that the model was told about each call that needed approval."""
    results = {}
    for prompt in reading.prompts:
        calls = []
        for role, text in prompt.history:
            if role == "call":
                calls.append(script.names_in(text, script.TOOL))
            elif role == "tool" and calls:
                for name in calls.pop(0):
                    results.setdefault(name, set()).add(text.removeprefix("Error: "))
    return results


def _is_unknown(told):
    return len(told) == 1 and "was interrupted before it ended" in min(told)


def _check_folds(reading):
    folds, segments = reading.actions_of(Kind.FOLD), reading.evidence.segments
    due = Counter(reading.place_of(fold.name).room for fold in folds)
    if (made := Counter(segments.values())) != due:
        yield Problem("fold", f"segments by home room are {dict(made)}, not {dict(due)}")
    roots = Counter()
    for root in reading.posts_of(Form.FOLD_ROOT):
        segment = root.text.rpartition("Segment: ")[2].replace("\\", "")
        roots[segment] += 1
        home = reading.evidence.rooms.get(segments.get(segment))
        if not home or not set(reading.evidence.rooms[root.place.room].members) <= {*home.members}:
            yield Problem("misplaced", f"the thread of {segment} is in {root.place.room}")
    for segment in segments:
        if roots[segment] != 1:
            yield Problem("fold", f"{segment} has {roots[segment]} threads")
