"""Work on rooms that the homeserver interrupts."""

import asyncio
from dataclasses import replace
from functools import partial
from itertools import count

import pytest

from cornbot.core.errors import MatrixError
from cornbot.core.session_types import Entry, session_key
from cornbot.db import room_successors, sessions, transcript
from cornbot.features.archive import segment_job_queries
from cornbot.features.archive.rehydration import Rehydrator
from cornbot.features.archive.room_upgrades import RoomUpgradeMigrator
from cornbot.features.archive.segment_room_creation import SegmentRoomCreator
from cornbot.features.archive.vault import Vault
from cornbot.matrix.room_admin import RoomAdmin
from tests.runtime.harness import open_harness
from tests.support.clock import SkippingClock
from tests.support.lifecycle import FOLD
from tests.support.waiting import eventually

# No errcode, so not the homeserver's. The wait is too long to sit out, which spares the retries.
BARE = {"retry_after_ms": 60_000}


@pytest.fixture
async def room_admin(new_device):
    device = await new_device()
    return RoomAdmin(device.client, device.crypto)


@pytest.fixture
async def env(tmp_path, room_admin, alice):
    access = {"operators": [alice.user_id]}
    async with open_harness(
        tmp_path, matrix={"user_id": room_admin.user_id}, access=access
    ) as harness:
        yield harness.env


async def test_a_proxys_refusal_is_not_taken_for_absence(proxy, env, room_admin, alice, tmp_path):
    home = await room_admin.create("home", "Home", {alice.user_id: 100}, state={}, creation={})
    await alice.join(home)
    await env.db.write(
        lambda tx: segment_job_queries.request_segment(tx, "filing", home, "a.md", None)
    )
    creator = SegmentRoomCreator(env, Vault(tmp_path / "vault"), room_admin)
    for status in (403, 404):
        proxy.inject("GET .*/state$", status=status, body=BARE)
        assert not await creator.create_all()
    assert await creator.create_all() and await alice.invitations()

    proxy.inject("GET .*/state/m.room.create", status=404, body=BARE)
    with pytest.raises(MatrixError):
        await room_admin.find_created_room("filing")


@pytest.mark.parametrize("is_finished_late", [True, False])
async def test_a_half_created_room_is_used_only_if_the_server_finishes_it(
    room_admin, monkeypatch, is_finished_late
):
    monkeypatch.setattr("cornbot.matrix.room_admin._CREATION_PAUSE_S", 0)
    room = await room_admin.create("filing", "Segment", {}, state={}, creation={}, encrypted=True)
    whole = await room_admin.get_room_state(room)
    # This is all that Synapse has stored if it stops in the middle of creating a room.
    begun = {k: v for k, v in whole.state.items() if k[0] in ("m.room.create", "m.room.member")}
    readings = count()

    async def get_room_state(_):
        return whole if is_finished_late and next(readings) > 2 else replace(whole, state=begun)

    monkeypatch.setattr(room_admin, "get_room_state", get_room_state)
    assert await room_admin.find_created_room("filing") == (room if is_finished_late else None)
    assert (room in await room_admin.joined_rooms()) is is_finished_late


async def test_a_failed_lookup_is_tried_again_after_ten_minutes(proxy, env, room_admin, tmp_path):
    room = await room_admin.create("topic", "Topic", {}, state={}, creation={})
    await env.db.write(partial(sessions.ensure, key="folded", room=room, thread_root="$root"))
    env.clock, lookups = SkippingClock(), []
    rehydrator = Rehydrator(env, Vault(tmp_path / "vault"), room_admin.get_state_once)
    proxy.inject(f"GET .*/state/{FOLD}/", status=500)
    for seconds in (0, 300, 601, 9000):
        env.clock.skipped = seconds
        await rehydrator.prepare(await env.db.read(partial(sessions.get, key="folded")))
        lookups.append(len(proxy.seen(f"GET .*/state/{FOLD}/")))
    assert lookups == [1, 1, 2, 2]


async def test_an_interrupted_upgrade_reopens_only_the_newest_threads(
    proxy, env, room_admin, tmp_path, caplog
):
    old, vault = "!old:localhost", Vault(tmp_path / "vault")
    new = await room_admin.create("new", "New", {}, state={}, creation={})

    def talk(tx, root):
        sessions.ensure(tx, key := session_key(old, root), old, root)
        transcript.append(tx, key, [Entry(f"in-{root}", "user", "Hello")])

    for n in range(22):
        await env.db.write(partial(talk, root=f"${n}"))
    await env.db.write(lambda tx: room_successors.add(tx, new, old, is_upgrade=True))

    async def carry_until(done):
        carrying = asyncio.create_task(RoomUpgradeMigrator(env, vault, room_admin).run())
        await eventually(done)
        carrying.cancel()
        await asyncio.wait([carrying])

    proxy.inject(lambda _: len(proxy.seen("/carried_")) == 4, status=403)
    await carry_until(lambda: "Not all of" in caplog.text)
    await carry_until(lambda: env.db.read(lambda tx: not room_successors.list_all(tx)[0].carrying))
    assert len(await env.db.read(lambda tx: sessions.recent(tx, 100, new))) == 20
    assert len(list(vault.folder.rglob("*.md"))) == 2
