"""The job that delivers reminders, with no homeserver behind it."""

import asyncio

import pytest

from cornbot.db import queue, rooms
from cornbot.features.reminders import queries
from cornbot.features.reminders.delivery import _deliver_if_possible, _Outcome, deliver_reminders
from cornbot.features.reminders.queries import Reminder
from tests.runtime.harness import open_harness
from tests.support.clock import SkippingClock
from tests.support.waiting import eventually

BOT, KIM, LEE, ROOM = "@bot:localhost", "@kim:localhost", "@lee:localhost", "!room:localhost"


def remind(tx, user, name, *, zone="UTC"):
    for member in (BOT, user):
        tx.execute(
            "INSERT INTO room_state (room_id, type, state_key, sender, content, membership)"
            " VALUES (?, 'm.room.member', ?, ?, ?, 'join') ON CONFLICT DO NOTHING",
            *(ROOM, member, member, '{"membership": "join"}'),
        )
    prompt = Reminder("msg", user, ROOM, None, name, True, "0 0 1 1 *", zone, tx.now - 1)
    queries.add(tx, name, prompt, ROOM, [])


@pytest.fixture
async def delivery(tmp_path):
    """A harness whose `prompts(last)` runs deliveries until `last` is queued, and lists them."""
    access = {"operators": ["@alice:localhost"], "users": [KIM, LEE]}
    async with open_harness(tmp_path, access=access, limits={"turns_per_minute": 40}) as harness:
        harness.clock = SkippingClock()
        job = asyncio.create_task(
            deliver_reminders(harness.env.settings, harness.db, harness.clock, BOT)
        )

        async def prompts(last):
            async def queued():
                if job.done():
                    job.result()
                items = await harness.db.read(lambda tx: queue.first_items(tx, ROOM, 1000))
                return items if any(item.text.endswith(last) for item in items) else None

            await harness.db.write(lambda tx: remind(tx, LEE, last))
            return [item for item in await eventually(queued) if item.sender == KIM]

        harness.prompts = prompts
        yield harness
        job.cancel()
        await asyncio.wait([job])


async def test_scheduled_prompts_keep_to_the_limits_and_none_is_lost(delivery):
    await delivery.db.write(lambda tx: [remind(tx, KIM, f"task {n}") for n in range(100)])
    counts = []
    for seconds in (0, 61, 600, 3700):
        delivery.clock.skipped = seconds
        counts.append(len(await delivery.prompts(f"after {seconds}")))
    assert counts == [40, 60, 60, 100]


async def test_a_reminder_that_fails_does_not_hold_up_the_others(delivery, caplog):
    await delivery.db.write(lambda tx: remind(tx, KIM, "broken", zone="Gone/Zone"))
    assert not await delivery.prompts("sound")
    assert "Reminder 1 failed, and is kept" in caplog.text


@pytest.mark.parametrize("levels", [{"events_default": "50"}, {"events": {"m.room.message": 50}}])
async def test_a_reminder_waits_while_an_upgrade_has_muted_the_bot(delivery, levels):
    def upgrade(tx):
        remind(tx, KIM, "after the upgrade")
        rooms.put_state(tx, ROOM, "m.room.power_levels", "", KIM, levels)
        rooms.put_state(tx, ROOM, "m.room.tombstone", "", KIM, {"replacement_room": "!new:x"})
        return _deliver_if_possible(delivery.env.settings.current, BOT, 1, tx)

    assert await delivery.db.write(upgrade) is _Outcome.POSTPONED
