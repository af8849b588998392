from hypothesis import given
from hypothesis import strategies as st

from cornbot.chat.events_to_transcript import UNDO, EventConverter, rebuild, since_clear
from cornbot.chat.message_parsing import ParsedMessage
from cornbot.core.ids import derived_id
from cornbot.matrix import event_metadata, events

BOT, KIM = "@bot:x", "@kim:x"
SCRIBE = EventConverter(
    BOT,
    lambda user: user == KIM,
    lambda message: ParsedMessage(
        message.text, command=message.text[1:] if message.text[0] == "/" else None
    ),
    lambda user: None,
)


def event(name, text, sender=KIM, msgtype="m.text", **more):
    content = {"msgtype": msgtype, "body": text, **more}
    raw = {"event_id": f"${name}", "sender": sender, "type": "m.room.message", "content": content}
    return events.parse("!room", raw)


def answer(name, text, *inputs, named_after=0, part=0):
    ids = tuple(f"${each}" for each in inputs)
    marked = event_metadata.EventMetadata(
        "answer", ids, reply=derived_id("msg", ids[named_after]), part=part
    )
    return event(name, text, BOT, **{event_metadata.KEY: marked.as_json()})


def confirmation(command, kind="notice", **more):
    marked = {event_metadata.KEY: event_metadata.EventMetadata(kind, (f"${command}",)).as_json()}
    return event(f"{command}-done", "Done", BOT, "m.notice", **marked, **more)


def texts(*oldest_first):
    present, _ = since_clear(reversed(oldest_first), BOT)
    return [entry.text for entry in rebuild(present, SCRIBE)]


def test_an_answer_follows_its_question_with_its_parts_joined():
    room = [event("a", "one"), event("b", "two"), event("e", "psst", "@eve:x")]
    room += [answer("x", "first", "a"), answer("y", "half", "a", part=1)]
    assert texts(*room) == ["one", "first\n\nhalf", "two"]


def test_an_answer_goes_with_either_of_its_questions():
    one, two, both = event("a", "one"), event("b", "two"), answer("x", "both", "a", "b")
    assert texts(one, two, both) == ["one", "two", "both"]
    assert texts(one, both) == ["one"]
    assert texts(two, both) == ["two"]


def test_an_answer_given_anew_replaces_the_first():
    anew = answer("y", "better", "a", "edit", named_after=-1)
    assert texts(event("a", "one"), answer("x", "first", "a"), anew) == ["one", "better"]


def test_a_clear_holds_only_once_confirmed_and_even_if_the_command_is_redacted():
    before, command, after = event("a", "one"), event("c", "/clear"), event("b", "two")
    assert texts(before, command, after) == ["one", "two"]
    assert texts(before, command, after, confirmation("c", "clear")) == ["two"]
    assert texts(before, confirmation("c", "clear"), after) == ["two"]


@given(st.lists(st.sampled_from(["ask", "ask", "clear", "undo"]), max_size=25))
def test_the_room_gives_back_the_transcript_that_the_commands_left(acts):
    room, live, shelf = [], [], None
    for n, act in enumerate(acts):
        room.append(event(n, f"q{n}" if act == "ask" else f"/{act}"))
        if act == "ask":
            room.append(answer(f"a{n}", f"a{n}", n))
            live.append(n)
        elif act == "clear":
            room.append(confirmation(n, "clear"))
            shelf = (shelf[0], [*shelf[1], f"${n}"]) if shelf and not live else (live, [f"${n}"])
            live = []
        elif live:
            room.append(confirmation(n, **{UNDO: {"events": [f"${live.pop()}"]}}))
        elif shelf:
            (live, clears), shelf = shelf, None
            room.append(confirmation(n, **{UNDO: {"clear": clears[0], "events": clears[1:]}}))
    assert texts(*room) == [text for n in live for text in (f"q{n}", f"a{n}")]
