"""A vault that is slow, failing or read-only."""

import errno
import os
import threading
from functools import partial
from types import SimpleNamespace

import pytest

from cornbot.core.errors import StorageError
from cornbot.db import queue, sessions
from cornbot.db.queue import ItemKind, QueuedCorrection
from cornbot.features.archive import erasure, rehydration
from cornbot.features.archive.archive_format import Block
from cornbot.features.archive.paths import archive_path
from cornbot.features.archive.recall import Recall
from cornbot.features.archive.search_index import SearchIndex
from cornbot.features.archive.state_events import FOLD
from cornbot.features.archive.vault import DRAFT, Vault
from tests.runtime.rig import open_rig

ROOM = "!home:localhost"
PATH = archive_path(ROOM, "trip", 1_700_000_000)


@pytest.fixture
async def env(tmp_path):
    async with open_rig(tmp_path) as rig:
        yield rig.env


@pytest.fixture
def vault(tmp_path):
    vault = Vault(tmp_path / "vault")
    said = {"$plan": "The hotel is in Lisbon", "$pin": "The hotel code is zebra9"}
    vault.file(PATH, {"room": ROOM}, [Block((id_,), "Kim", 0, text) for id_, text in said.items()])
    return vault


@pytest.mark.parametrize("fault", ["asleep", "failing"])
async def test_a_thread_is_rehydrated_once_the_disk_answers(env, vault, monkeypatch, fault):
    awake, real_open = threading.Event(), os.open

    def faulty_open(path, *arguments):
        if str(path).endswith(".md"):
            if fault == "failing":
                raise OSError(errno.EIO, "Input/output error")
            awake.wait()
        return real_open(path, *arguments)

    async def read_index(room, kind, *_):
        assert kind == FOLD
        return {"segment": "!old:localhost", "vault": PATH}

    async def framing_at_next_message():
        await seeder.prepare(await env.db.read(partial(sessions.get, key="folded")))
        return (await env.db.read(partial(sessions.get, key="folded"))).framing

    seeder = rehydration.Rehydrator(env, vault, read_index)
    await env.db.write(partial(sessions.ensure, key="folded", room=ROOM, thread_root="$root"))
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", faulty_open)
        patch.setattr(rehydration, "_LOOKUP_S", 0.05)
        unseeded = await framing_at_next_message()
        awake.set()
    assert unseeded is None
    assert "Lisbon" in (await framing_at_next_message() or "")


@pytest.mark.parametrize("stage", ["queued", "applied"])
async def test_redacted_words_are_withheld_while_the_vault_cannot_be_written(
    env, vault, tmp_path, cleanup, stage
):
    async def open_index():
        cleanup.push_async_callback((index := SearchIndex(vault, tmp_path)).close)
        return index

    async def recalled(index, query):
        """What the model's tool returns, which is a search like that of `!recall`."""
        session = await env.db.read(partial(sessions.get, key=ROOM))
        scope = SimpleNamespace(session=session, user="@alice:localhost", message_id="msg")
        [tool] = Recall(env.settings, env.db, index).tools(scope)
        return (await tool.run(SimpleNamespace(arguments={"query": query}))).text

    await env.db.write(partial(sessions.ensure, key=ROOM, room=ROOM))
    index = await open_index()
    assert "zebra9" in await recalled(index, "hotel")
    # Unlike a folder's mode, this also stops root from writing.
    (obstacle := (vault.folder / PATH).with_name(DRAFT)).mkdir()
    if stage == "queued":
        redaction = QueuedCorrection(
            ROOM, "$redaction", ItemKind.REDACTION, "@kim:x", "", target="$pin"
        )
        await env.db.write(lambda tx: queue.add(tx, redaction))
    else:
        await env.db.write(lambda tx: erasure.mark_redacted(tx, ["$pin"]))
        with pytest.raises(StorageError):
            await index.erase(["$pin"])

    for each in (index, await open_index()):
        found = await recalled(each, "hotel")
        assert "Lisbon" in found and "zebra9" not in found
        assert "hotel" not in await recalled(each, "zebra9")
        (tmp_path / "search.db").unlink()

    obstacle.rmdir()
    await each.erase(["$pin"])
    assert "zebra9" not in (vault.folder / PATH).read_text()
