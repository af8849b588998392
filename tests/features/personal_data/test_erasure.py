"""Erasing and expiring without a daemon, with every feature, on both databases."""

import pytest

from cornbot.app import open_app
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.errors import ConfigError
from cornbot.core.executor_types import Image
from cornbot.core.health import Health
from cornbot.core.run_types import RunRequest
from cornbot.core.session_types import Entry
from cornbot.db import erasure_cutoffs, queue, replies, runs, sessions, transcript, usage
from cornbot.db.interface import to_json
from cornbot.db.queue import ItemKind, QueuedMessage
from cornbot.db.replies import Reply
from cornbot.feature import EraseRoom, EraseUser
from cornbot.features.archive.archive_format import Block
from cornbot.features.archive.feature import Archive
from cornbot.features.archive.paths import archive_path
from cornbot.features.notes import queries as notes
from cornbot.features.personal_data import forget_preview
from cornbot.features.personal_data.feature import PersonalData
from tests.db.conftest import db, open_db
from tests.support.state_files import stored_text

__all__ = ["db", "open_db"]

BOT, KIM, LEE = "@bot:x", "@kim:x", "@lee:x"
HOME, NEIGHBOUR = "!home:x", "!home:xy"
THREAD = f"{HOME}\r$root"


@pytest.fixture
async def app(db, tmp_path):
    settings = Settings.model_validate(
        {
            "matrix": {"user_id": BOT},
            "access": {"operators": [LEE]},
            "models": {"default": {"provider": "ollama", "name": "m", "base_url": "127.0.0.1:1"}},
            "storage": {"dir": tmp_path, "vault": tmp_path / "vault"},
        }
    )
    async with open_app(settings, db, Clock(), Health(Clock())) as app:
        yield app


@pytest.fixture
def eraser(app):
    return app.features.get(PersonalData).eraser


@pytest.fixture
def stored(request, db, tmp_path):
    url = getattr(db, "server", None) and request.getfixturevalue("database_url")
    return lambda: stored_text(tmp_path, url)


def exchange(tx, key, sender, words, *, at=None, **fields):
    """Store a question and its answer, both of which hold `words`."""
    event, answer = f"${words[::-1]}", f"msg_{words[::-1]}"
    room, _, root = key.partition("\r")
    sessions.ensure(tx, key, room, root or None)
    question = Entry(event, "user", words, sender, event_id=event, created_at=at, **fields)
    reply = Entry(answer, "assistant", f"Re {words}", event_id=f"{event}a", created_at=at)
    transcript.append(tx, key, [question, reply])
    replies.record(tx, Reply(answer, key, (event,), answer))
    return event


def raw(sender, words):
    return {"type": "m.room.message", "sender": sender, "content": {"body": words}}


def plant(tx):
    picture = Image("image/png", b"kims-picture")
    asked = exchange(tx, HOME, KIM, "kims-question", images=(picture,))
    exchange(tx, THREAD, LEE, "lees-reply", quote="kims-question", quote_event=asked)
    exchange(tx, NEIGHBOUR, LEE, "lees-elsewhere")
    sessions.set_system_prompt_from_event(tx, HOME, "kims-prompt", "$system", KIM)
    tx.execute("UPDATE sessions SET summary = 'kims-summary', summary_position = 1")
    tx.execute("UPDATE sessions SET summary = NULL WHERE key <> ?", HOME)
    usage.add(tx, KIM, HOME, "default", {"prompt_tokens": 7})
    usage.add(tx, None, HOME, "default", {"prompt_tokens": 1})

    # A turn that was answering both of them when the daemon died.
    for sender, words in (KIM, "kims-waiting"), (LEE, "lees-waiting"):
        queue.add(tx, QueuedMessage(HOME, f"${sender[1:4]}", ItemKind.QUESTION, sender, words))
    replies.add(tx, Reply("msg_cut", HOME, ("$kim", "$lee"), "msg_cut"))
    queue.assign(tx, queue.first_items(tx, HOME, 2), "msg_cut")
    runs.claim(tx, RunRequest(HOME, user=LEE), "msg_cut", 600)
    transcript.append(tx, HOME, [Entry("msg_cut", "assistant", "Re kims-waiting")])

    inbox = "INSERT INTO inbox (kind, room_id, body, received_at) VALUES ('event', ?, ?, 0)"
    tx.many(inbox, [(HOME, to_json([raw(who, f"{who[1:4]}s-unrouted")])) for who in (KIM, LEE)])
    held = {"part": {"timeline": {"events": [raw(KIM, "kims-held"), raw(LEE, "lees-held")]}}}
    sql = "INSERT INTO held_updates (room_id, body, held_at) VALUES (?, ?, 0)"
    tx.execute(sql, HOME, to_json(held))


async def test_a_person_is_erased_from_work_that_a_dead_daemon_left(app, eraser, stored):
    await app.db.write(plant)
    exported = await app.features.export(KIM)
    assert [row["text"] for row in exported["messages"]] == ["kims-question"]
    assert [row["text"] for row in exported["answers"]] == ["Re kims-question"]
    assert "lees-" not in str(exported)

    await eraser.forget(EraseUser(KIM))
    text = stored()
    assert "kims-" not in text
    for kept in "Re lees-reply", "lees-elsewhere", "lees-waiting", "lees-unrouted", "lees-held":
        assert kept in text
    assert not any((await app.features.export(KIM)).values())
    assert (await app.db.read(lambda tx: usage.spent(tx, model="default"))).tokens == 8


async def test_a_room_is_erased_but_not_one_whose_id_begins_the_same(app, eraser, stored):
    await app.db.write(plant)
    await eraser.forget(EraseRoom(HOME))
    text = stored()
    assert "Re lees-elsewhere" in text
    assert "kims-" not in text and "lees-" not in text.replace("lees-elsewhere", "")


class Killed(BaseException):
    pass


async def test_an_erasure_that_is_cut_off_at_any_commit_is_finished_by_the_next(
    app, eraser, stored, monkeypatch
):
    await app.db.write(plant)
    vault = app.features.get(Archive).vault
    blocks = [Block((f"${who[1:4]}0",), who, 1, f"{who[1:4]}s-archived", who) for who in (KIM, LEE)]
    vault.write(archive_path(HOME, "conv", 1), {"room": HOME}, blocks)
    write, attempts = app.db.write, 0

    async def write_until_killed(*arguments, **options):
        nonlocal commits_left
        if (commits_left := commits_left - 1) < 0:
            raise Killed
        return await write(*arguments, **options)

    monkeypatch.setattr(app.db, "write", write_until_killed)
    while True:
        commits_left = attempts = attempts + 1
        await forget_preview.count_stored(app, EraseUser(KIM))  # The id is still accepted.
        try:
            await eraser.forget(EraseUser(KIM))
            break
        except Killed:
            pass
    monkeypatch.undo()
    assert attempts > 5
    assert "kims-" not in stored() and "lees-archived" in stored()


async def test_old_messages_expire_but_their_notes_and_newer_messages_stay(app, eraser, stored):
    def talk(tx):
        old = exchange(tx, HOME, KIM, "old-question", at=100)
        exchange(tx, HOME, LEE, "new-question", at=300, quote="old-question", quote_event=old)
        notes.add_personal(tx, KIM, notes.Note("note", "likes-tea"))
        notes.add_origins(tx, "note", [old])

    await app.db.write(talk)
    vault = app.features.get(Archive).vault
    for name, at in ("old", 100), ("new", 300):
        block = Block((f"${at}",), KIM, at, f"{name}-archived", KIM)
        vault.write(archive_path(HOME, name, at), {"room": HOME}, [block])

    await eraser.expire(200)
    text = stored()
    assert "old-question" not in text and "old-archived" not in text
    assert "Re new-question" in text and "new-archived" in text
    assert "likes-tea" in text
    cutoffs = await app.db.read(erasure_cutoffs.load)
    assert cutoffs.cover(HOME, KIM, 199) and not cutoffs.cover(HOME, KIM, 201)


async def test_only_ids_that_cornbot_knows_are_accepted(app):
    await app.db.write(plant)

    async def preview(text):
        return await forget_preview.count_stored(app, await forget_preview.parse_subject(app, text))

    assert (await preview("https://matrix.to/#/%40kim%3Ax"))["messages"] == 1
    assert (await preview(NEIGHBOUR)) == {"messages": 2}
    for text, cause in {
        "@kin:x": "nothing about @kin:x",
        "!home": "nothing about !home",
        "#home:x": "does not know the alias",
        "@*:x": "not a Matrix id",
        "kim": "not a Matrix id",
        BOT: "the bot itself",
    }.items():
        with pytest.raises(ConfigError, match=cause):
            await preview(text)
