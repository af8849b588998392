"""A vault that is slow, failing or read-only."""

import errno
import os
import threading
from functools import partial

import pytest

from cornbot.db import sessions
from cornbot.features.archive import rehydration
from cornbot.features.archive.archive_format import Block
from cornbot.features.archive.paths import archive_path
from cornbot.features.archive.state_events import FOLD
from cornbot.features.archive.vault import Vault
from tests.runtime.harness import open_harness

ROOM = "!home:localhost"
PATH = archive_path(ROOM, "trip", 1_700_000_000)


@pytest.fixture
async def env(tmp_path):
    async with open_harness(tmp_path) as harness:
        yield harness.env


@pytest.fixture
def vault(tmp_path):
    vault = Vault(tmp_path / "vault")
    said = {"$plan": "The hotel is in Lisbon", "$pin": "The hotel code is zebra9"}
    vault.write(PATH, {"room": ROOM}, [Block((id_,), "Kim", 0, text) for id_, text in said.items()])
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

    async def excerpt_at_next_message():
        await seeder.prepare(await env.db.read(partial(sessions.get, key="folded")))
        return (await env.db.read(partial(sessions.get, key="folded"))).archive_excerpt

    seeder = rehydration.Rehydrator(env, vault, read_index)
    await env.db.write(partial(sessions.ensure, key="folded", room=ROOM, thread_root="$root"))
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", faulty_open)
        patch.setattr(rehydration, "_LOOKUP_S", 0.05)
        unseeded = await excerpt_at_next_message()
        awake.set()
    assert unseeded is None
    assert "Lisbon" in (await excerpt_at_next_message() or "")
