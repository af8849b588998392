"""Erasing a person or a room, and expiry, on a real database and vault."""

import json

import pytest

from cornbot.core.errors import StorageError
from cornbot.core.iso_times import iso
from cornbot.core.session_types import Entry
from cornbot.db import sessions, transcript
from cornbot.feature import EraseMessages, EraseRoom, EraseUser
from cornbot.features.archive import rehydration_queries, undo_clear_queries, vault_erasure
from cornbot.features.archive.archive_format import Block
from cornbot.features.archive.archive_writer import ArchiveWriter
from cornbot.features.archive.paths import archive_path
from cornbot.features.archive.vault import DRAFT, Vault
from tests.runtime.harness import open_harness

HOME, OTHER, KIM, LEE = "!home:x", "!other:x", "@kim:x", "@lee:x"
FAMILY_TALK = [
    Entry("$1", "user", "secret-question", KIM, "Kim", "$1"),
    Entry("msg_1", "assistant", "secret-answer", event_id="$2"),
    Entry("$3", "user", "kept-reply", LEE, "Lee", "$3", "secret-question", "$1"),
    Entry("msg_2", "assistant", "kept-answer"),
    Entry("$4", "user", "secret-remark", KIM, "Kim", "$4"),
    Entry("$5", "user", "kept-question", LEE, "Lee", "$5"),
    Entry("msg_3", "assistant", "kept-for-lee"),
]


@pytest.fixture
async def env(tmp_path):
    async with open_harness(tmp_path) as harness:
        yield harness.env


@pytest.fixture
def vault(tmp_path):
    return Vault(tmp_path / "vault")


def new_eraser(env, vault):
    """Each call stands for a new process, which has only the database to go by."""

    return vault_erasure.VaultEraser(env.db, env.clock, vault)


async def clear(env, vault, room, entries):
    def talk(tx):
        sessions.ensure(tx, room, room)
        transcript.append(tx, room, entries)

    await env.db.write(talk)
    path = (await ArchiveWriter(env.db, vault).archive(room)).path
    await env.db.write(lambda tx: undo_clear_queries.clear(tx, room, "$clear"))
    return path


async def seed(env, path, room, text):
    def store(tx):
        sessions.ensure(tx, "folded", "!topic:x", "$root")
        rehydration_queries.store_seed(tx, "folded", path, room, text)

    await env.db.write(store)


def files_with(folder, words):
    return [p.name for p in folder.rglob("*") if p.is_file() and words.encode() in p.read_bytes()]


async def test_a_person_and_the_answers_to_them_leave_every_file(env, vault, tmp_path):
    path = await clear(env, vault, HOME, FAMILY_TALK)
    await seed(env, path, HOME, "secret-question")
    sql = "INSERT INTO answers (question, reply_id, session_key, slot, created_at) VALUES"
    await env.db.write(lambda tx: tx.execute(f"{sql} ('$5', 'msg_3', ?, 'slot', 0)", HOME))
    (vault.folder / path).with_name(f"{DRAFT}3").write_text("secret from a killed write")

    await env.db.write(lambda tx: vault_erasure.begin_erasure(tx, EraseUser(KIM)))
    await new_eraser(env, vault).finish()

    assert files_with(tmp_path, "secret") == files_with(tmp_path, KIM) == []
    kept = [entry.text for entry in FAMILY_TALK if entry.text.startswith("kept")]
    assert [text for text in kept if text in vault.read(path).text] == kept
    shelved = await env.db.read(lambda tx: undo_clear_queries.messages(tx, HOME))
    assert [entry.text for entry in shelved] == kept


async def test_an_older_archive_is_searched_by_a_display_name_that_is_theirs_alone(env, vault):
    message = "\n<!-- cornbot:begin -->\n### {} · 2023-11-14 22:13 UTC\n\n{}\n\n"
    message += "<!-- cornbot:end {} -->\n"
    talk = [("Kim", "by-name"), ("cornbot", "reply"), ("Lee", "kept"), (KIM, "by-id")]
    paths = {room: archive_path(room, "old", 0) for room in (HOME, OTHER)}
    for room, path in paths.items():
        vault.write(path, {}, [])
        text = "".join(message.format(*each, f"${room[1]}{n}") for n, each in enumerate(talk))
        (vault.folder / path).write_text(text)
    named_kim = json.dumps({"membership": "join", "displayname": "Kim"})
    sql = "INSERT INTO room_state VALUES (?, 'm.room.member', ?, ?, ?, 'join', NULL)"
    members = [(HOME, KIM), (OTHER, KIM), (OTHER, "@kim:elsewhere")]
    await env.db.write(lambda tx: tx.many(sql, [(r, u, u, named_kim) for r, u in members]))

    await env.db.write(lambda tx: vault_erasure.begin_erasure(tx, EraseUser(KIM)))
    await new_eraser(env, vault).finish()

    left = {room: [w for _, w in talk if w in vault.read(p).text] for room, p in paths.items()}
    assert left == {HOME: ["kept"], OTHER: ["by-name", "reply", "kept"]}


async def test_a_room_takes_its_archives_and_no_others(env, vault, tmp_path):
    path = await clear(env, vault, HOME, FAMILY_TALK[:2])
    other = await clear(env, vault, OTHER, FAMILY_TALK[-2:])
    vault.write("moved.md", {"room": HOME}, [Block(("$9",), "Kim", 0, "secret-moved")])
    await seed(env, path, HOME, "secret-question")

    await env.db.write(lambda tx: vault_erasure.begin_erasure(tx, EraseRoom(HOME)))
    await new_eraser(env, vault).finish()

    assert files_with(tmp_path, "secret") == []
    assert list(vault.folder.iterdir()) == [(vault.folder / other).parent]
    assert len(await env.db.read(lambda tx: undo_clear_queries.messages(tx, OTHER))) == 2


@pytest.mark.parametrize("what", [EraseUser(KIM), EraseMessages(HOME, ["$1", "$2"], [])])
async def test_an_erasure_that_the_vault_refuses_is_finished_later(env, vault, what):
    stuck = await clear(env, vault, HOME, FAMILY_TALK[:2])
    copy = await clear(env, vault, OTHER, FAMILY_TALK[:2])
    # Unlike a folder's mode, this also stops root from writing.
    (obstacle := (vault.folder / stuck).with_name(DRAFT)).mkdir()
    await env.db.write(lambda tx: vault_erasure.begin_erasure(tx, what))
    with pytest.raises(StorageError, match="Cannot write to the vault"):
        await new_eraser(env, vault).finish()
    assert "secret" in vault.read(stuck).text and "secret" not in vault.read(copy).text

    obstacle.rmdir()
    await new_eraser(env, vault).finish()
    assert files_with(vault.folder, "secret") == []


async def test_archives_expire_by_their_last_message_or_their_import(env, vault, tmp_path):
    def written(*times):
        return [Block((f"${at}",), "Kim", at, "words") for at in times]

    old = await clear(env, vault, HOME, [Entry("$1", "user", "secret", KIM, created_at=100)])
    await seed(env, old, HOME, "secret")
    vault.write("resumed.md", {"room": HOME}, written(100, 3000))
    vault.write("imported.md", {"room": HOME, "imported": iso(3000)}, written(100))
    vault.write("of-another-tool.md", {}, written(100))

    assert await new_eraser(env, vault).delete_older_than(2000) == 1
    assert files_with(tmp_path, "secret") == []
    assert len(files_with(vault.folder, "words")) == 3
