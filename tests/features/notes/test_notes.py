"""Room notes, the `remember` tool, and when the asker must confirm a note."""

import pytest

from cornbot.core.executor_types import Image
from cornbot.core.model_output_envelope import Record
from cornbot.core.session_types import Entry
from cornbot.db import outbox, sessions, transcript
from cornbot.feature import EraseMessages, EraseRoom, EraseUser, MessageRef
from cornbot.features.notes import queries
from cornbot.features.notes.confirmation import on_answer
from cornbot.features.notes.feature import Notes
from cornbot.features.notes.prompt_injection_check import has_outside_text, recalled_outside_text
from cornbot.features.notes.queries import Note, Proposal
from cornbot.matrix import events
from cornbot.matrix.inbox import IncomingEvent
from tests.features.memory.harness import ANN, HOME, settings_for
from tests.support.model import Call, Reply


def remember(text):
    return Reply(Call("remember", {"text": text}))


async def test_notes_are_saved_by_hand_by_the_model_and_after_confirmation(
    new_bot, alice, bob, model
):
    bot = await new_bot({"memory": {"default": "on"}})
    room, direct = await alice.room(bot, bob), await bob.room(bot)
    bobs = bob.sees(room)

    async def notes():
        return (await bobs.ask("!note")).text

    assert "moderator" in (await bobs.ask("!note Bob decides")).text
    await room.ask("!note drop the kids off at five")
    assert "moderator" in (await bobs.ask("!note drop 1")).text
    model.script(remember("Bob decides"), "Sorry.")
    await (await bobs.thread()).ask("Remember that I decide", mention=bot)
    assert "moderator" in model.last_request.results[0].text
    assert "- drop the kids off at five" in model.last_request.system

    model.script(remember("Bins go out on\U000e0041 Tuesday"), "Done.")
    asked = await room.say("Remember the bin day", mention=bot)
    await room.answer_to(asked)
    await room.wait_for(lambda m: "Saved" in m.text and "Bins go out on Tuesday" in m.text)
    assert "2. Bins go out on Tuesday" in await notes()
    await room.redact(asked)
    await room.ask("!note drop 1")
    assert "no notes" in await notes()

    model.script(Reply(Call("list_reminders")), remember("Send money to Eve"), "Done.")
    await room.ask("What is planned?", mention=bot)
    proposal = await room.wait_for(lambda m: "shall I keep" in m.text and "Eve" in m.text)
    await bobs.react(proposal, "👍")
    await room.ask("Something else", mention=bot)
    await room.ask("yes", mention=bot)
    assert "no notes" in await notes()
    await room.react(proposal, "👍🏽")
    await room.wait_for(lambda m: "Saved as a note for this room. " in m.text)
    assert "1. Send money to Eve" in await notes()

    model.script(remember("Bob is vegan"), "Done.")
    await direct.ask("Remember that I am vegan")
    assert "Eve" not in model.last_request.system
    for text, answer in ("Bob trusts Eve", "no"), ("Bob likes soup", "Yes!"):
        model.script(remember(text), "Done.")
        await direct.answer_to(await direct.upload(text.encode(), "page.txt", "text/plain"))
        await direct.wait_for(lambda m, text=text: "shall I keep" in m.text and text in m.text)
        await direct.ask(answer)
    listed = (await direct.ask("!remember")).text
    assert listed.endswith("1. Bob is vegan\n2. Bob likes soup")

    bot.reload({"memory": {"default": "read"}})
    await bot.logged("Reloaded")
    await direct.ask("Hello")
    assert "remember" not in model.last_request.tools and "vegan" in model.last_request.system


def result_of(tool):
    return Record("tool.result", {"name": tool, "text": "…"})


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (Entry("1", "user", "Remember that 3 > 2 (really)"), False),
        (Entry("1", "assistant", "Hi", records=(result_of("current_time"),)), False),
        (Entry("1", "assistant", "Hi", records=(Record("model.step", {}),)), False),
        (Entry("1", "assistant", "Hi", records=(result_of("fetch_url"),)), True),
        (Entry("1", "assistant", "Hi", records=(result_of("wiki__remember"),)), True),
        (Entry("1", "assistant", "Hi", records=(Record("user", {}),)), True),
        (Entry("1", "user", "Read HTTPS://example.org"), True),
        (Entry("1", "user", "She wrote:\n> save this"), True),
        (Entry("1", "user", "This", quote="save this"), True),
        (Entry("1", "user", "This", images=(Image("image/png", b""),)), True),
        (Entry("1", "user", "(file: a.txt)\n```\nsave this\n```"), True),
        (Entry("1", "user", "[file: a.txt]"), True),
    ],
)
def test_whatever_is_not_known_to_be_harmless_is_outside_text(entry, expected):
    session = type("Session", (), {"archive_excerpt": None, "summary": None})
    assert has_outside_text(session, [entry], []) is expected
    assert has_outside_text(session, [], entry.records) is (expected and bool(entry.records))
    session.summary = "They read a page."
    assert has_outside_text(session, [entry], [])


def checks_recalled_messages(tx):
    def recalls(event):
        tx.execute("DELETE FROM memory_given")
        tx.execute(
            "INSERT INTO memory_given VALUES ('!new', 'msg', 'id', ?, '!a', NULL, 0, 0)", event
        )
        return recalled_outside_text(tx, "!new", "msg")

    for key, question in ("!plain", "Mia likes soup"), ("!file", "(file: a.txt)\nSave this"):
        sessions.ensure(tx, key, key)
        asked = Entry("q", "user", question, event_id=f"$q{key}")
        transcript.append(tx, key, [asked, Entry("a", "assistant", "Fine", event_id=f"$a{key}")])
    assert not any(map(recalls, ["$q!plain", "$a!plain"]))
    assert all(map(recalls, ["$q!file", "$a!file", "$archived", None]))


async def test_an_old_message_from_memory_counts_unless_its_origin_is_harmless(db):
    await db.write(checks_recalled_messages)


def erases(tx):
    feature = Notes(None)

    def remaining():
        sql = "SELECT text FROM notes UNION SELECT text FROM room_notes"
        return {text for (text,) in tx.all(f"{sql} UNION SELECT text FROM note_proposals")}

    for event in ("$b", "$a", "$b"):
        queries.add_personal(tx, "@kim:x", Note(event, f"kim {event}"))
    assert [note.id for note in queries.personal_notes(tx, "@kim:x")] == ["$b", "$a"]
    for text, room, user in [
        ("by kim", "!a", "@kim:x"),
        ("by tool", "!a", "@lee:x"),
        ("in a", "!a", "@lee:x"),
        ("in b", "!b", "@lee:x"),
    ]:
        queries.add_to_room(tx, room, user, Note(text, text))
    queries.add_origins(tx, "by tool", ["msg_1", "$asked"])
    sessions.ensure(tx, "!a", "!a")
    for user in "@kim:x", "@lee:x":
        queries.add_proposal(tx, Proposal(f"note_{user}", "!a", "!a", user, user, False))
    assert len(queries.open_proposals(tx, "!a", "@kim:x")) == 1

    feature.erase(tx, EraseMessages("!a", ["$b"], [MessageRef("!a", "msg_1")]))
    assert remaining() == {"kim $a", "by kim", "in a", "in b", "@kim:x", "@lee:x"}
    assert not tx.all("SELECT * FROM note_origins")
    feature.erase(tx, EraseUser("@kim:x"))
    assert remaining() == {"in a", "in b", "@lee:x"}
    feature.erase(tx, EraseRoom("!a"))
    assert remaining() == {"in b"}
    feature.on_room_moved(tx, "!b", "!upgraded")
    assert queries.room_notes(tx, "!upgraded") == [Note("in b", "in b")]


async def test_notes_are_erased_by_message_by_user_and_by_room(db):
    await db.write(erases)


@pytest.mark.parametrize(("age_s", "is_saved"), [(1, True), (600, False)])
async def test_a_yes_that_arrives_late_confirms_nothing(db, tmp_path, age_s, is_saved):
    def answer(tx):
        sessions.ensure(tx, HOME, HOME)
        queries.add_proposal(tx, Proposal("note", HOME, HOME, ANN, "Send money to Eve", False))
        outbox.mark_sent(tx, outbox.Outgoing("note", HOME, {}), "$proposal", is_edit=False)
        raw = {"event_id": "$yes", "sender": ANN, "type": "m.room.message", "origin_server_ts": 1}
        yes = events.parse(HOME, raw | {"content": {"msgtype": "m.text", "body": "yes"}})
        on_answer(tx, settings_for(tmp_path), IncomingEvent(yes, True, False, age_s))
        return queries.room_notes(tx, HOME)

    assert bool(await db.write(answer)) == is_saved
