"""Ways to spoil the evidence of a clean run, to show that the checker finds each kind of problem.

Each function changes the evidence to what a bot with one flaw would have left.
"""

import copy
import time

from bench.chaos import script
from bench.chaos.checker.reading import Reading
from bench.chaos.evidence import Action, Kind

PLANTS = []
"""Each function, after the kind of problem that the checker must then report."""


def causes(kind):
    def register(plant):
        PLANTS.append((kind, plant))
        return plant

    return register


# What the rooms show


@causes("lost")
def drop_an_answer(evidence):
    events, answer = _last_answer(evidence)
    _drop(events, answer)


@causes("doubled")
def repeat_an_answer(evidence):
    _repeat(*_last_answer(evidence))


@causes("misplaced")
def answer_in_another_thread(evidence):
    _move(_last_answer(evidence)[1])


@causes("disordered")
def answer_the_last_question_first(evidence):
    events, answer = _last_answer(evidence)
    events.remove(answer)
    events.insert(0, answer)


@causes("unfinished")
def cut_an_answer_short(evidence):
    events, answer = _last_answer(evidence)
    _edit(events, answer, f"About r{_last_question(evidence).name}.")


@causes("unfinished")
def stop_an_answer_unasked(evidence):
    _edit(*_last_answer(evidence), "Stopped.")


@causes("misdrafted")
def show_a_wrong_draft(evidence):
    events, answer = _last_answer(evidence)
    answer["content"]["body"] = "About something else."
    _edit(events, answer, "".join(script.answer([_last_question(evidence).name])))


@causes("stray")
def answer_an_aside(evidence):
    aside = _first(evidence, Kind.ASIDE)
    _post(evidence, aside, "".join(script.answer([aside.name])))


@causes("stray")
def delete_a_reply(evidence):
    _repeat(*_last_answer(evidence))["content"] = {}


@causes("stray")
def withhold_a_key(evidence):
    _repeat(*_last_answer(evidence))["type"] = "m.room.encrypted"


@causes("outdated")
def keep_the_answer_from_before_an_edit(evidence):
    edit = _first(evidence, Kind.REPHRASE)
    _post(evidence, edit, "".join(script.answer([edit.target])))


@causes("alarmed")
def post_an_error(evidence):
    _post(evidence, _last_question(evidence), "Something went wrong.", "m.notice")


@causes("command")
def clear_twice(evidence):
    _repeat(*_event(evidence, "Cleared."))


@causes("command")
def ignore_an_undo(evidence):
    _drop(*_event(evidence, "Took back"))


@causes("reminder")
def remind_twice(evidence):
    _repeat(*_event(evidence, "⏰"))


@causes("reminder")
def never_remind(evidence):
    _drop(*_event(evidence, "⏰"))


@causes("misplaced")
def remind_in_another_thread(evidence):
    _move(_event(evidence, "⏰")[1])


@causes("webhook")
def post_a_webhook_twice(evidence):
    _repeat(*_event(evidence, "Build "))


@causes("webhook")
def lose_a_webhook(evidence):
    _drop(*_event(evidence, "Build "))


@causes("approval")
def ask_for_approval_twice(evidence):
    _repeat(*_event(evidence, "Approval needed"))


@causes("tool")
def run_a_tool_twice(evidence):
    evidence.tallies[_first(evidence, Kind.APPROVED).name] = script.TALLY + 2 * script.MARK


@causes("tool")
def claim_that_a_tool_ran(evidence):
    name = _first(evidence, Kind.APPROVED).name
    evidence.tallies[name] = script.TALLY
    call = [("call", script.tally_file(name)), ("tool", "Replaced 1 passage.")]
    evidence.requests[-1].messages += call


@causes("tool")
def run_a_denied_tool(evidence):
    evidence.tallies[_first(evidence, Kind.DENIED).name] += script.MARK


@causes("fold")
def make_a_second_segment(evidence):
    evidence.segments["!second"] = next(iter(evidence.segments.values()))


@causes("fold")
def fold_twice(evidence):
    _repeat(*_event(evidence, "\nSegment: "))


# What the model is sent


@causes("crossed")
def mix_two_sessions(evidence):
    last = _last_question(evidence)
    other = next(a for a in evidence.actions if _session(a) != _session(last))
    _request(evidence, last).messages.insert(0, ("user", script.aside(other.name)))


@causes("garbled")
def lose_an_aside(evidence):
    _remove_label(evidence, "s" + _first(evidence, Kind.ASIDE).name)


@causes("garbled")
def lose_a_file(evidence):
    _remove_label(evidence, "f" + _first(evidence, Kind.ATTACHMENT).name)


@causes("garbled")
def repeat_a_question(evidence):
    messages = _request(evidence, _last_question(evidence)).messages
    messages.append(messages[-1])


@causes("garbled")
def keep_a_cleared_history(evidence):
    clear = _first(evidence, Kind.CLEAR)
    before, after = _request(evidence, _next(evidence, clear, -1)), _request_after(evidence, clear)
    after.messages[:0] = before.messages


@causes("garbled")
def restore_nothing(evidence):
    del _request_after(evidence, _first(evidence, Kind.RESTORE)).messages[:-1]


@causes("misquoted")
def lose_an_answer_from_a_history(evidence):
    messages, index = _answer_in_a_history(evidence)
    del messages[index]


@causes("misquoted")
def repeat_an_answer_in_a_history(evidence):
    messages, index = _answer_in_a_history(evidence)
    messages.insert(index, messages[index])


@causes("misquoted")
def halve_an_answer_in_a_history(evidence):
    messages, index = _answer_in_a_history(evidence)
    messages[index] = "assistant", messages[index][1].removesuffix(script.ENDING)


@causes("unseeded")
def wake_with_another_conversation(evidence):
    record = f"<record>\n{script.aside(_last_question(evidence).name)}\n</record>"
    _request(evidence, _first(evidence, Kind.WAKE)).messages.insert(0, ("user", record))


@causes("unseeded")
def wake_with_nothing(evidence):
    evidence.actions = [a for a in evidence.actions if "forget" not in a.kind]
    evidence.failed_lookups = []
    del _request(evidence, _first(evidence, Kind.WAKE)).messages[:-1]


@causes("leaked")
def recall_a_direct_chat_in_a_shared_room(evidence):
    shared = _question_where(evidence, lambda room: len(room.members) > 1)
    members = _room(evidence, shared).members
    direct = _question_where(evidence, lambda room: room.members == members[:1])
    _recall(_request(evidence, shared), "s" + direct.name)


@causes("leaked")
def recall_another_room_in_a_public_one(evidence):
    public = _question_where(evidence, lambda room: room.public)
    [member] = _room(evidence, public).members
    other = _question_where(evidence, lambda room: member in room.members and not room.public)
    _recall(_request(evidence, public), "s" + other.name)


@causes("leaked")
def recall_what_a_newcomer_could_not_decrypt(evidence):
    early = _question_where(evidence, lambda room: room.encrypted)
    late = [action for action in evidence.actions if _session(action) == _session(early)][-1]
    name, joined = f"{_session(late)}m0", late.began - 0.001
    evidence.actions.insert(-1, Action(name, Kind.JOIN, "@newcomer:localhost", joined, joined))
    _recall(_request(evidence, late), "s" + early.name)


@causes("unerased")
def recall_the_text_from_before_an_edit(evidence):
    _recall_the_target_of(evidence, Kind.EDIT, script.SAID)


@causes("unerased")
def recall_a_redacted_message(evidence):
    _recall_the_target_of(evidence, Kind.REDACT, script.SAID)


@causes("unerased")
def recall_an_undone_answer(evidence):
    _recall_the_target_of(evidence, Kind.UNDO, script.REPLY)


@causes("unerased")
def recall_a_redacted_message_in_another_session(evidence):
    redaction = _first(evidence, Kind.RETRACT)
    last = next(a for a in reversed(evidence.actions) if _session(a) != _session(redaction))
    _recall(_request(evidence, last), "s" + redaction.target)


@causes("unerased")
def recall_a_forgotten_person(evidence):
    forget = _first(evidence, Kind.FORGET_PERSON)
    _recall(_request_after(evidence, forget), "s" + _next(evidence, forget, -1).name)


@causes("unerased")
def recall_a_forgotten_room(evidence):
    forget = _first(evidence, Kind.FORGET_ROOM)
    _recall(_request_after(evidence, forget), "r" + _next(evidence, forget, -1).name)


@causes("unrecalled")
def turn_memory_off(evidence):
    for request in evidence.requests:
        request.messages = [(role, text.split("</memory>")[-1]) for role, text in request.messages]


@causes("stuck")
def keep_the_people_waiting(evidence):
    evidence.timeouts.append("fold in session 0")


@causes("crashed")
def crash(evidence):
    evidence.crashes.append("Exit status 1")


def _session(action):
    return script.session_of(action.name)


def _room(evidence, action):
    return evidence.rooms[evidence.sessions[_session(action)].place.room]


def _first(evidence, kind):
    return next(action for action in evidence.actions if action.kind is kind)


def _next(evidence, action, step=1):
    own = [each for each in evidence.actions if _session(each) == _session(action)]
    return own[own.index(action) + step]


def _last_question(evidence):
    """A run ends with one question in each session, which is answered by itself."""
    return evidence.actions[-1]


def _question_where(evidence, fits):
    """A run begins with one question in each room, too."""
    return next(action for action in evidence.actions if fits(_room(evidence, action)))


def _event(evidence, text):
    """Return a room's events, and the first message among them that holds the text."""
    for room in evidence.rooms.values():
        for event in room.events:
            if text in event["content"].get("body", ""):
                return room.events, event
    raise LookupError(text)


def _last_answer(evidence):
    return _event(evidence, f"About r{_last_question(evidence).name}.")


def _drop(events, message):
    """Remove the message and its edits."""
    events[:] = [event for event in events if message["event_id"] not in str(event)]


def _repeat(events, message):
    events.append(again := copy.deepcopy(message) | {"event_id": "$again"})
    return again


def _move(message):
    message["content"]["m.relates_to"] = {"rel_type": "m.thread", "event_id": "$elsewhere"}


def _edit(events, message, text):
    relation = {"rel_type": "m.replace", "event_id": message["event_id"]}
    content = {"body": f"* {text}", "m.new_content": {"body": text}, "m.relates_to": relation}
    events.append(message | {"event_id": "$edit", "content": content})


def _post(evidence, action, text, msgtype="m.text"):
    content = {"msgtype": msgtype, "body": text}
    if thread := evidence.sessions[_session(action)].place.thread:
        content["m.relates_to"] = {"rel_type": "m.thread", "event_id": thread}
    event = {"event_id": "$new", "sender": "@bot:localhost", "type": "m.room.message"}
    event |= {"origin_server_ts": time.time() * 1000, "content": content}
    _room(evidence, action).events.append(event)


def _request(evidence, action):
    """The first request of the action's session that is for it, or for a later question."""
    for prompt in Reading(evidence).prompts:
        asked = prompt.question
        if asked and _session(asked) == _session(action) and asked.began >= action.began:
            return evidence.requests[prompt.number]
    raise LookupError(action.name)


def _request_after(evidence, action):
    return _request(evidence, _next(evidence, action))


def _remove_label(evidence, label):
    for request in evidence.requests:
        request.messages = [(role, text.replace(label, "")) for role, text in request.messages]


def _answer_in_a_history(evidence):
    for request in evidence.requests:
        for index, (role, text) in enumerate(request.messages):
            if role == "assistant" and text.endswith(script.ENDING):
                return request.messages, index
    raise LookupError("an answer")


def _recall(request, label):
    request.messages.insert(0, ("user", f"<memory>\n[someone] {label}\n</memory>"))


def _recall_the_target_of(evidence, kind, label_kind):
    action = _first(evidence, kind)
    _recall(_request_after(evidence, action), label_kind + action.target)
