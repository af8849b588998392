"""The sync loop, which is where every Matrix event enters cornbot.

Each answer to /sync is stored in the same transaction as the token for the next request. After a
crash, an event is therefore either in the database or delivered again, and never lost.
"""

import asyncio
import json
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

from cornbot.config.live_settings import LiveSettings
from cornbot.core.clock import Clock
from cornbot.core.errors import MatrixError
from cornbot.core.health import Health
from cornbot.core.ids import Json, RoomId, UserId, new_id
from cornbot.core.json_access import section
from cornbot.core.operator_event_bus import EventBus
from cornbot.core.retry import retrying
from cornbot.db import key_value, rooms, seen_events
from cornbot.db.inbox import Delivery
from cornbot.db.interface import Database, Tx
from cornbot.matrix import sync_room_updates
from cornbot.matrix.client import Client, Query
from cornbot.matrix.inbox import Inbox
from cornbot.matrix.sync_gap_recovery import Backlog
from cornbot.matrix.sync_room_updates import RoomUpdate, Timing

log = logging.getLogger(__name__)
TOKEN = "sync_token"
_SYNCED_AT = "synced_at"
_OUTAGES_REMEMBERED = 20
_IDS_KEPT_S = 30 * 86400
_PRUNE_EVERY_S = 86400
_POLL_S = 30
_LONGEST_RETRY_AFTER_S = 60


@dataclass(frozen=True, slots=True)
class _MembershipChange:
    """The bot was invited to a room, joined it or left it."""

    room: RoomId
    membership: str
    inviter: UserId | None


def _sync_filter(timeline_limit: int, cache_buster: str) -> str:
    nothing = {"not_types": ["*"]}
    return json.dumps(
        {
            # Servers cache an answer by its parameters; a unique filter avoids a stale one.
            "presence": {"not_types": ["*", cache_buster]},
            "account_data": nothing,
            "room": {
                "timeline": {"limit": timeline_limit},
                "ephemeral": nothing,
                "account_data": nothing,
            },
        },
        separators=(",", ":"),
    )


class _ServerClock:
    """The homeserver's time, from the Date header of its answers."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._offset: float | None = None

    def now(self) -> float | None:
        return None if self._offset is None else self._clock.monotonic() + self._offset

    def observe(self, date: str, *, long_poll: bool) -> None:
        with suppress(ValueError):
            # The header is rounded down to a second.
            offset = parsedate_to_datetime(date).timestamp() + 1 - self._clock.monotonic()
            # Synapse sets Date to the start of the request, so after a long poll the header is too
            # early. Such a header may move the estimate forward, but not back.
            if self._offset is None or not long_poll or offset > self._offset:
                self._offset = offset


class SyncLoop:
    """Requests /sync over and over, and passes the events to the inbox.

    Each of `before_sync` is awaited before every request. A gateway in a cluster uses that to
    confirm that it is still the leader.
    """

    def __init__(
        self,
        settings: LiveSettings,
        db: Database,
        clock: Clock,
        event_bus: EventBus,
        health: Health,
        client: Client,
        inbox: Inbox,
        before_sync: Sequence[Callable[[], Awaitable[None]]],
    ) -> None:
        self._settings = settings
        self._db = db
        self._clock = clock
        self._event_bus = event_bus
        self._health = health
        self._client = client
        self._inbox = inbox
        self._before_sync = before_sync
        self._cache_buster = new_id("start")
        self._since: str | None = None
        self._joined: set[RoomId] = set()
        self._last_keys: Json = {}
        self._server_clock = _ServerClock(clock)
        self._synced_at: float | None = None
        self._outages = deque[tuple[float, float]](maxlen=_OUTAGES_REMEMBERED)
        self._backlog = Backlog(db, clock, client, inbox, self._timing)

    async def catch_up(self) -> None:
        """Route the events that were stored, then those that came while the bot was down.

        Nothing may be sent before this returns, because it may find that a reply was already sent.
        """
        self._since, self._synced_at, joined = await self._db.read(
            lambda tx: (key_value.get(tx, TOKEN), key_value.get(tx, _SYNCED_AT), rooms.joined(tx))
        )
        self._joined = set(joined)
        await self._inbox.resume()
        await self._backlog.load()
        await self._sync_with_retry(0)
        await self._backlog.release_all()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._backlog.run())
            tasks.create_task(self._prune_seen_ids())
            while True:
                await self._sync_with_retry(_POLL_S)

    async def _sync_with_retry(self, wait_s: int) -> None:
        async for attempt in retrying(self._clock, when=_is_matrix_error, longest_s=10):
            self._health.heartbeat()
            for check in self._before_sync:
                await check()
            with attempt:
                try:
                    await self._sync_once(wait_s)
                except MatrixError as error:
                    self._report_failure(error)
                    # The next answer should come at once, and not from the server's cache.
                    wait_s, self._cache_buster = 0, new_id("start")
                    error.retry_after = min(error.retry_after or 0, _LONGEST_RETRY_AFTER_S)
                    raise
        self._health.synced()

    def _report_failure(self, error: MatrixError) -> None:
        log.warning("Sync failed, and will be tried again: %s", error)
        self._health.lost(str(error))
        self._event_bus.emit("matrix.sync_failed", {"status": error.status})

    async def _sync_once(self, wait_s: int) -> None:
        """Request one batch, store it and route it. `wait_s` is 0 while the bot catches up."""
        answer = await self._request(wait_s)
        token = answer.get("next_batch")
        if not isinstance(token, str):
            raise MatrixError("The homeserver's answer to /sync has no next_batch.")
        self._record_sync_time(after_outage=not wait_s)

        held: list[RoomUpdate] = []
        ready: list[RoomUpdate] = []
        for update in self._room_updates(answer, delayed=not wait_s):
            (held if self._backlog.must_hold(update) else ready).append(update)
        keys, timing = sync_room_updates.keys_of(answer), self._timing()
        deliveries = [Delivery("keys", RoomId(""), keys)] if self._has_key_changes(keys) else []
        for update in ready:
            deliveries += sync_room_updates.deliveries_of(update, timing)
        memberships = self._membership_changes(answer)

        def save_progress(tx: Tx) -> None:
            key_value.put(tx, TOKEN, token)
            key_value.put(tx, _SYNCED_AT, self._synced_at)
            for change in memberships:
                rooms.set_membership(tx, change.room, change.membership, change.inviter)
            for update in held:
                self._backlog.hold(tx, update)
            for update in ready:
                self._backlog.schedule_state_recheck(tx, update)

        if deliveries or held or memberships or self._since is None:
            # The server deletes to-device events once it sees the next token, so they must be on
            # the disk by then.
            flush = bool(section(answer, "to_device").get("events"))
            deliveries = await self._inbox.store(deliveries, save_progress, flush=flush)
        self._since, self._last_keys = token, keys
        for change in memberships:
            if change.membership == "join":
                self._joined.add(change.room)
            else:
                self._joined.discard(change.room)
        await self._inbox.process(deliveries)
        # This comes last, because the held events may need the keys in this answer.
        self._backlog.start_releasing(held)

    async def _request(self, wait_s: int) -> Json:
        query: Query = {
            "since": self._since,
            "timeout": wait_s * 1000,
            "filter": _sync_filter(100 if self._since else 20, self._cache_buster),
            **sync_room_updates.STATE_AFTER,
        }
        # A first sync of a large account takes the server a long time.
        timeout = wait_s + (20 if wait_s else 90 if self._since else 600)
        self._health.heartbeat(timeout)
        async with self._client.exchange("GET", "sync", query=query, timeout=timeout) as response:
            self._server_clock.observe(response.headers.get("Date", ""), long_poll=wait_s > 0)
            return await self._client.read_json(response)

    def _record_sync_time(self, *, after_outage: bool) -> None:
        now = self._server_clock.now()
        if now and self._synced_at and after_outage:
            self._outages.append((self._synced_at - 1, now))
        self._synced_at = now

    def _has_key_changes(self, keys: Json) -> bool:
        """Whether the encryption part of a /sync answer has anything new.

        Most answers only repeat the counts of one-time keys, which need not be stored again.
        """
        has_news = any(any(section(keys, name).values()) for name in ("to_device", "device_lists"))
        return has_news or keys != self._last_keys

    def _room_updates(self, answer: Json, *, delayed: bool) -> list[RoomUpdate]:
        return [
            RoomUpdate(
                RoomId(room),
                section(part),
                first_sync=self._since is None,
                just_joined=membership == "join" and room not in self._joined,
                left=membership == "leave",
                delayed=delayed,
            )
            for membership in ("leave", "join")
            for room, part in section(answer, "rooms", membership).items()
        ]

    def _membership_changes(self, answer: Json) -> list[_MembershipChange]:
        bot = self._client.user_id
        return [
            _MembershipChange(RoomId(room), membership, sync_room_updates.inviter_of(part, bot))
            for membership in ("leave", "invite", "join")
            for room, part in section(answer, "rooms", membership).items()
            if membership != "join" or room not in self._joined
        ]

    def _timing(self) -> Timing:
        limit_s = self._settings.current.chat.catch_up_hours * 3600
        return Timing(self._client.user_id, self._server_clock.now(), limit_s, list(self._outages))

    async def _prune_seen_ids(self) -> None:
        while True:
            await self._db.write(self._forget_old_ids)
            await self._clock.sleep(_PRUNE_EVERY_S)

    def _forget_old_ids(self, tx: Tx) -> None:
        answerable_s = self._settings.current.chat.catch_up_hours * 3600
        seen_events.prune(tx, tx.now - max(_IDS_KEPT_S, 2 * answerable_s))


def _is_matrix_error(error: BaseException) -> bool:
    return isinstance(error, MatrixError)
