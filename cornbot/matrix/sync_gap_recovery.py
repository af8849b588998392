"""Catch up on rooms for which /sync left events out, without delaying the other rooms.

A room's update that has a gap is held in the database, and so are that room's later updates. A task
for that room fetches the missing events and then passes the updates to the inbox in order. If the
missing events cannot be fetched soon, the updates are passed on without them. An update with
state that may be outdated is held in the same way, until the room's current state has been fetched.

In a room with members on other servers, this module also schedules two kinds of recheck. A gap is
read again later, because the homeserver may not have fetched all of its events yet. The room's
state is fetched again after it changes, because /sync does not always report that a change was
overruled by a concurrent one.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import TypeVar

from cornbot.core.clock import Clock
from cornbot.core.errors import MatrixError
from cornbot.core.ids import RoomId, UserId, server_of
from cornbot.core.json_access import text_at
from cornbot.core.retry import retrying
from cornbot.db import inbox, key_value, rooms, sync_gap_backlog
from cornbot.db.interface import Database, Tx
from cornbot.db.sync_gap_backlog import Recheck
from cornbot.matrix import gap_reader, sync_room_updates
from cornbot.matrix.client import Client
from cornbot.matrix.gap_reader import Gap
from cornbot.matrix.inbox import Inbox
from cornbot.matrix.room_state_requests import fetch_room_state, fetch_state_events
from cornbot.matrix.sync_room_updates import RoomUpdate, Timing

log = logging.getLogger(__name__)
T = TypeVar("T")
_OLD_GAPS = "sync_gaps"
_ATTEMPTS = 5
_RETRY_FOR_S = 20
_READ_AGAIN_AFTER_S = (2, 10, 60, 600, 3600, 6 * 3600)
_LONGEST_RETRY_S = 300
_READERS = 16
_MEMBERS_PER_SECOND = 100
# The state that decides who is given room keys and who may do what.
_CHECKED_STATE = (
    "m.room.member",
    "m.room.history_visibility",
    "m.room.join_rules",
    "m.room.power_levels",
)


class Backlog:
    """Holds and releases the updates of rooms that have a gap, and runs the later rechecks."""

    def __init__(
        self,
        db: Database,
        clock: Clock,
        client: Client,
        inbox: Inbox,
        timing: Callable[[], Timing],
    ) -> None:
        self._db = db
        self._clock = clock
        self._client = client
        self._inbox = inbox
        self._timing = timing
        self._held = Counter[RoomId]()
        # One (room, gap) pair for each running task. The gap identifies a recheck, and is None for
        # the task that releases the room's held updates.
        self._busy: set[tuple[RoomId, str | None]] = set()
        self._readers = asyncio.Semaphore(_READERS)
        # A separate limit, so that stuck rechecks cannot delay a held room.
        self._recheckers = asyncio.Semaphore(_READERS)

    async def load(self) -> None:
        await self._db.write(_migrate_old_gaps)
        self._held = Counter(await self._db.read(sync_gap_backlog.held_counts))

    def must_hold(self, update: RoomUpdate) -> bool:
        """Whether the update has a gap or doubtful state, or must wait for an earlier update."""
        has_gap = update.gap_start(self._client.user_id) is not None
        return has_gap or bool(update.doubtful_state) or update.room in self._held

    def hold(self, tx: Tx, update: RoomUpdate) -> None:
        """Store an update. Call `start_releasing` once the transaction has committed."""
        # `asdict` copies recursively, and an event may be nested deeper than it can follow.
        sync_gap_backlog.hold(
            tx, update.room, asdict(replace(update, part={})) | {"part": update.part}
        )

    def start_releasing(self, updates: Sequence[RoomUpdate]) -> None:
        if updates:
            self._held.update(update.room for update in updates)
            self._db.signals.fire(sync_gap_backlog.RECHECKS)

    def schedule_state_recheck(self, tx: Tx, update: RoomUpdate) -> None:
        """Schedule a recheck of the room's state, if this update can have left it wrong."""
        if update.first_sync or update.just_joined or update.left:
            return
        events = (*update.state, *update.timeline)
        changes = any(raw.get("type") in _CHECKED_STATE for raw in events)
        if changes and self._is_federated(tx, update):
            # The whole state is fetched, so a large room is checked less often.
            delay = 1 + rooms.member_count(tx, update.room) / _MEMBERS_PER_SECOND
            sync_gap_backlog.schedule(tx, update.room, sync_gap_backlog.STATE, {}, delay)

    async def release_all(self) -> None:
        """Release all held updates. Do not call this while `run` is running."""
        async with asyncio.TaskGroup() as tasks:
            for room in list(self._held):
                tasks.create_task(self._release(room))

    async def run(self) -> None:
        """Start a task for each room with held updates, and for each recheck that is due."""
        async with asyncio.TaskGroup() as tasks:
            with self._db.signals.listen(sync_gap_backlog.RECHECKS) as wake:
                while True:
                    wake.clear()
                    busy, pause = frozenset(self._busy), 3600.0
                    now, rechecks = await self._db.read(
                        lambda tx: (tx.now, sync_gap_backlog.rechecks(tx))
                    )
                    for room in self._held:
                        if (room, None) not in busy:
                            self._busy.add((room, None))
                            tasks.create_task(self._run_task(room, None, wake))
                    for each in rechecks:
                        if each.due_at > now:
                            pause = min(pause, each.due_at - now)
                        elif (each.room, each.gap) not in busy:
                            self._busy.add((each.room, each.gap))
                            tasks.create_task(self._run_task(each.room, each, wake))
                    await self._clock.wait(wake, pause)

    async def _run_task(self, room: RoomId, recheck: Recheck | None, wake: asyncio.Event) -> None:
        if recheck is None:
            await self._release(room)
        else:
            try:
                async with self._recheckers:
                    if recheck.gap == sync_gap_backlog.STATE:
                        await self._recheck_state(recheck)
                    else:
                        await self._recheck_gap(recheck)
            except MatrixError as error:
                log.warning("Could not read %s again: %s", room, error)
                await self._db.write(partial(_retry_later, recheck, error.is_retryable))
        self._busy.discard((room, recheck.gap if recheck else None))
        wake.set()

    async def _release(self, room: RoomId) -> None:
        while self._held[room]:
            await self._release_first(room)
            self._held[room] -= 1
        del self._held[room]

    async def _release_first(self, room: RoomId) -> None:
        held, now = await self._db.read(lambda tx: (sync_gap_backlog.first_held(tx, room), tx.now))
        update, bot = RoomUpdate(**held.body), self._client.user_id
        gap, missed = None, None
        if start := update.gap_start(bot):
            origins = {
                sync_room_updates.origin(raw) for raw in update.timeline if raw.get("sender") != bot
            }
            federated = await self._db.read(lambda tx: self._is_federated(tx, update))
            gap = Gap(start, now, sorted(origins), update.just_joined, federated)
            if federated and (joined_at := _remote_join_time(update, bot)):
                await gap_reader.pull_concurrent(self._client, room, joined_at)
            read = partial(gap_reader.read_gap, self._client, self._db, room, gap, self._timing())
            missed = await self._read_with_retry(room, "the missed events", read)
            if missed is None:
                log.error("Part of %s cannot be read now; it will be answered late", room)
        is_confirmed = not update.doubtful_state
        if not is_confirmed:
            fetch = partial(fetch_state_events, self._client, room)
            if current := await self._read_with_retry(room, "the state", fetch):
                update, is_confirmed = update.with_current_state(current), True

        def release(tx: Tx) -> None:
            sync_gap_backlog.release(tx, held)
            self.schedule_state_recheck(tx, update)
            if not is_confirmed:
                sync_gap_backlog.schedule(tx, room, sync_gap_backlog.STATE, {}, 1)
            if gap and (gap.federated or missed is None):
                _schedule_gap(tx, room, gap, 0)

        waited = max(now - held.held_at, 0)
        deliveries = sync_room_updates.deliveries_of(update, self._timing(), missed or (), waited)
        await self._inbox.process(await self._inbox.store(deliveries, release))

    async def _read_with_retry(
        self, room: RoomId, what: str, read: Callable[[], Awaitable[T]]
    ) -> T | None:
        """Return the result of `read`, or None if the homeserver does not give it soon."""
        deadline = self._clock.monotonic() + _RETRY_FOR_S

        async def attempt() -> T:
            async with self._readers:
                return await read()

        def has_time_left(error: BaseException) -> bool:
            if not isinstance(error, MatrixError):
                return False
            log.warning("Could not read %s of %s: %s", what, room, error)
            return self._clock.monotonic() + (error.retry_after or 0) < deadline

        try:
            return await retrying(self._clock, attempts=_ATTEMPTS, when=has_time_left)(attempt)
        except MatrixError:
            return None

    async def _recheck_gap(self, recheck: Recheck) -> None:
        room, gap = recheck.room, Gap(**recheck.body["gap"])
        found = await gap_reader.read_gap(self._client, self._db, room, gap, self._timing())
        readings = recheck.body["readings"] + 1

        def advance(tx: Tx) -> None:
            sync_gap_backlog.finish(tx, recheck)
            if gap.federated and readings < len(_READ_AGAIN_AFTER_S):
                _schedule_gap(tx, room, gap, readings)

        deliveries = sync_room_updates.late_deliveries(
            room, found, self._timing(), just_joined=gap.just_joined
        )
        await self._inbox.process(await self._inbox.store(deliveries, advance))

    async def _recheck_state(self, recheck: Recheck) -> None:
        fetched = await fetch_room_state(self._client, recheck.room)
        current = {
            (kind, key): (entry.sender, entry.content, entry.event)
            for (kind, key), entry in fetched.state.items()
            if kind in _CHECKED_STATE
        }

        def correct(tx: Tx) -> None:
            # If /sync brought another change during the fetch, the fetched state may be outdated.
            # That change has scheduled a new recheck, so do nothing here.
            if not sync_gap_backlog.finish(tx, recheck):
                return
            if inbox.has_unrouted_state(tx, recheck.room):
                sync_gap_backlog.schedule(tx, recheck.room, sync_gap_backlog.STATE, {}, 1)
            elif count := rooms.replace_state(tx, recheck.room, _CHECKED_STATE, current):
                log.info("Corrected %d entries in the stored state of %s", count, recheck.room)

        await self._db.write(correct)

    def _is_federated(self, tx: Tx, update: RoomUpdate) -> bool:
        bot = self._client.user_id
        if any(sync_room_updates.is_remote(raw, bot) for raw in (*update.timeline, *update.state)):
            return True
        return rooms.has_member_outside(tx, update.room, server_of(bot))


def _remote_join_time(update: RoomUpdate, bot: UserId) -> int | None:
    """Return the bot's join time in milliseconds, if it just joined through another server.

    Returns None if the bot did not just join, or if another user of its server is in the room.
    """
    if not update.just_joined:
        return None
    local = [
        raw
        for raw in (*update.state, *update.timeline)
        if text_at(raw, "content", "membership") == "join"
        and not sync_room_updates.is_remote(raw, bot)
    ]
    if {text_at(raw, "state_key") for raw in local} != {bot}:
        return None
    stamp = local[-1].get("origin_server_ts")
    return stamp if isinstance(stamp, int) else None


def _schedule_gap(tx: Tx, room: RoomId, gap: Gap, readings: int) -> None:
    body = {"gap": asdict(gap), "readings": readings}
    sync_gap_backlog.schedule(tx, room, gap.start, body, _READ_AGAIN_AFTER_S[readings])


def _retry_later(recheck: Recheck, is_temporary: bool, tx: Tx) -> None:
    if sync_gap_backlog.finish(tx, recheck) and is_temporary:
        delay = min(recheck.body.get("delay", 1) * 2, _LONGEST_RETRY_S)
        sync_gap_backlog.schedule(
            tx, recheck.room, recheck.gap, {**recheck.body, "delay": delay}, delay
        )


def _migrate_old_gaps(tx: Tx) -> None:
    """Earlier versions kept unread gaps in one value, as {"room since": token}."""
    if old := key_value.get(tx, _OLD_GAPS):
        for name, start in old.items():
            _schedule_gap(tx, RoomId(name.rpartition(" ")[0]), Gap(start, tx.now), 0)
        key_value.put(tx, _OLD_GAPS, {})
