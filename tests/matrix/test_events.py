"""Reading raw events."""

from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from cornbot.matrix import events
from cornbot.matrix.events import Edit, Malformed, RoomMessage
from cornbot.matrix.sync_room_updates import first_live

BOT = "@bot:x"


def parsed(content, kind="m.room.message", **fields):
    raw = {"event_id": "$e", "sender": "@kim:x", "type": kind, "content": content, **fields}
    return events.parse("!r", raw)


def text(body, **relation):
    return {"msgtype": "m.text", "body": body, "m.relates_to": relation}


def test_only_a_thread_relation_makes_a_thread_and_its_fallback_is_no_reply():
    pointer = {"m.in_reply_to": {"event_id": "$before"}}
    thread = {"rel_type": "m.thread", "event_id": "$root", **pointer}
    cases = [pointer, {**thread, "is_falling_back": True}, thread]
    found = [(m.thread, m.reply_to) for m in (parsed(text("Hi", **case)) for case in cases)]
    assert found == [(None, "$before"), ("$root", None), ("$root", "$before")]


def test_a_quoted_fallback_goes_and_a_typed_quotation_stays():
    reply = {"m.in_reply_to": {"event_id": "$before"}}
    pill = f'<a href="https://matrix.to/#/{BOT}">bot</a>'
    content = text(f"> <{BOT}> one\n> two\n\n> mine\nHi", **reply)
    message = parsed({**content, "formatted_body": f"<mx-reply>{pill}</mx-reply>Hi"})
    assert (message.text, message.mentions) == ("> mine\nHi", set())
    assert parsed(text("> mine\n\nHi", **reply)).text == "> mine\n\nHi"
    assert parsed(text(f"> <{BOT}> typed\n\nHi")).text.startswith(">")
    assert parsed({**text("Hi"), "formatted_body": pill.replace("@", "%40")}).mentions == {BOT}


def test_an_edit_counts_only_from_the_same_sender():
    content = {**text("* new", rel_type="m.replace", event_id="$e"), "m.new_content": text("new")}
    original = parsed(text("old"))
    assert events.with_edit(original, parsed(content, event_id="$2")).text == "new"
    assert events.with_edit(original, parsed(content, event_id="$2", sender="@eve:x")).text == "old"


def test_age_comes_from_the_server_and_not_from_its_clock():
    assert parsed(text("Hi"), origin_server_ts=1, unsigned={"age": 1500}).age_s == 1.5


def test_in_a_new_room_what_follows_the_last_invitation_is_live():
    def timeline(*steps):
        member = {"type": "m.room.member", "state_key": BOT}
        return [{**member, "content": {"membership": step}} if step else {} for step in steps]

    assert first_live(timeline("", "invite", "", "join", ""), BOT) == 2
    assert first_live(timeline("invite", "join", "", "leave", "", "join", ""), BOT) == 5
    assert first_live(timeline("", ""), BOT) == 2


NAMES = [
    *("msgtype", "body", "formatted_body", "m.relates_to", "rel_type", "event_id", "key", "age"),
    *("m.in_reply_to", "m.new_content", "m.mentions", "user_ids", "redacts", "ai.cornball.reply"),
    *("inputs", "thread", "part", "content", "sender", "unsigned", "state_key"),
]
WORDS = ["m.thread", "m.replace", "m.annotation", "m.text", "$root", "$a\rb", "@kim:x"]
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(WORDS) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(NAMES), inner),
    max_leaves=8,
)
objects = st.dictionaries(st.sampled_from(NAMES), values, max_size=3)
kinds = st.sampled_from(["m.room.message", "m.room.encrypted", "m.reaction", "m.room.redaction"])


@settings(max_examples=150)
@given(kinds, objects, st.sampled_from(WORDS), values, objects)
def test_any_json_is_parsed_or_called_malformed(kind, content, rel_type, target, outer):
    raw = {"event_id": "$e", "sender": "@kim:x", "type": kind}
    raw["content"] = {**text("Hi", rel_type=rel_type, event_id=target), **content}
    with suppress(Malformed):
        event = events.parse("!r", {**raw, **outer})
        message = event.new if isinstance(event, Edit) else event
        if isinstance(message, RoomMessage):
            assert isinstance(message.text, str)
            assert "\r" not in (message.thread or "")
