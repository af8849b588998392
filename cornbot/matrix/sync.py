"""The sync loop, which stores each batch with its token before anything acts on it."""

import asyncio
import json
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime

from cornbot.config.live import LiveSettings
from cornbot.core.clock import Clock, backoff
from cornbot.core.errors import MatrixError
from cornbot.core.event_bus import EventBus
from cornbot.core.health import Health
from cornbot.core.ids import Json, RoomId, new_id
from cornbot.db import key_value, rooms, seen
from cornbot.db.database import Database, Tx
from cornbot.db.inbox import Delivery
from cornbot.matrix import sync_batch
from cornbot.matrix.backlog import Backlog
from cornbot.matrix.client import Client, Query
from cornbot.matrix.inbox import Inbox
from cornbot.matrix.json_access import section
from cornbot.matrix.sync_batch import RoomUpdate, Timing

log = logging.getLogger(__name__)
TOKEN = "sync_token"
_SYNCED_AT = "synced_at"
_OUTAGES_REMEMBERED = 20
_IDS_KEPT_S = 30 * 86400
_PRUNE_EVERY_S = 86400
_POLL_S = 30


def _filter(timeline_limit: int, salt: str) -> str:
    nothing = {"not_types": ["*"]}
    return json.dumps(
        {
            # Servers cache an answer by its parameters; the salt keeps an earlier start's away.
            "presence": {"not_types": ["*", salt]},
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
            # Synapse dates an answer by the start of the request, so a long poll's is behind.
            if self._offset is None or not long_poll or offset > self._offset:
                self._offset = offset


class SyncLoop:
    def __init__(
        self,
        settings: LiveSettings,
        db: Database,
        clock: Clock,
        event_bus: EventBus,
        health: Health,
        client: Client,
        inbox: Inbox,
        fences: Sequence[Callable[[], Awaitable[None]]],
    ) -> None:
        self._settings = settings
        self._db = db
        self._clock = clock
        self._event_bus = event_bus
        self._health = health
        self._client = client
        self._inbox = inbox
        self._fences = fences
        self._salt = new_id("start")
        self._since: str | None = None
        self._joined: set[RoomId] = set()
        self._keys: Json = {}
        self._server_clock = _ServerClock(clock)
        self._synced_at: float | None = None
        self._outages = deque[tuple[float, float]](maxlen=_OUTAGES_REMEMBERED)
        self._backlog = Backlog(db, clock, client, inbox, self._timing)

    async def catch_up(self) -> None:
        """Route what was stored and what was missed. Until then nothing may be sent."""
        self._since, self._synced_at, joined = await self._db.read(
            lambda tx: (key_value.get(tx, TOKEN), key_value.get(tx, _SYNCED_AT), rooms.joined(tx))
        )
        self._joined = set(joined)
        await self._inbox.resume()
        await self._backlog.load()
        await self._step_until_done(0)
        await self._backlog.release_all()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._backlog.run())
            tasks.create_task(self._prune())
            while True:
                await self._step_until_done(_POLL_S)

    async def _step_until_done(self, wait_s: int) -> None:
        for delay in backoff(longest=10):
            self._health.turned()
            for fence in self._fences:
                await fence()
            try:
                await self._step(wait_s)
            except MatrixError as error:
                log.warning("Sync failed, and will be tried again: %s", error)
                self._health.lost(str(error))
                self._event_bus.emit("matrix.sync_failed", {"status": error.status})
                await self._clock.sleep(min(error.retry_after or delay, 60))
                wait_s, self._salt = 0, new_id("start")
            else:
                self._health.synced()
                return

    async def _step(self, wait_s: int) -> None:
        answer = await self._fetch(wait_s)
        token = answer.get("next_batch")
        if not isinstance(token, str):
            raise MatrixError("The homeserver's answer to /sync has no next_batch.")
        now = self._server_clock.now()
        if now and self._synced_at and not wait_s:
            self._outages.append((self._synced_at - 1, now))
        self._synced_at = now

        keys = sync_batch.keys_of(answer)
        news = any(any(section(keys, name).values()) for name in ("to_device", "device_lists"))
        deliveries = [Delivery("keys", RoomId(""), keys)] if news or keys != self._keys else []
        held: list[RoomUpdate] = []
        ready: list[RoomUpdate] = []
        for update in self._updates(answer, delayed=not wait_s):
            (held if self._backlog.must_hold(update) else ready).append(update)
        timing = self._timing()
        deliveries += [
            each for update in ready for each in sync_batch.deliveries_of(update, timing)
        ]
        memberships = self._memberships(answer)

        def advance(tx: Tx) -> None:
            key_value.put(tx, TOKEN, token)
            key_value.put(tx, _SYNCED_AT, now)
            for room, membership, part in memberships:
                inviter = sync_batch.inviter_of(part, self._client.user_id)
                rooms.set_membership(tx, room, membership, inviter or None)
            for update in held:
                self._backlog.hold(tx, update)
            for update in ready:
                self._backlog.note_state_change(tx, update)

        # The server deletes to-device events once it sees the next token.
        precious = bool(section(answer, "to_device").get("events"))
        if deliveries or held or memberships or self._since is None:
            deliveries = await self._inbox.store(deliveries, advance, flush=precious)
        self._since, self._keys = token, keys
        for room, membership, _ in memberships:
            (self._joined.add if membership == "join" else self._joined.discard)(room)
        await self._inbox.take(deliveries)
        # Only now, since the held events may need this answer's keys.
        self._backlog.start_on(held)

    async def _fetch(self, wait_s: int) -> Json:
        query: Query = {
            "since": self._since,
            "timeout": wait_s * 1000,
            "filter": _filter(100 if self._since else 20, self._salt),
            **sync_batch.STATE_AFTER,
        }
        # A first sync of a large account takes the server a long time.
        patience = wait_s + (20 if wait_s else 90 if self._since else 600)
        self._health.turned(patience)
        async with self._client.exchange("GET", "sync", query=query, timeout=patience) as response:
            self._server_clock.observe(response.headers.get("Date", ""), long_poll=wait_s > 0)
            return await self._client.answer(response)

    def _updates(self, answer: Json, *, delayed: bool) -> list[RoomUpdate]:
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

    def _timing(self) -> Timing:
        limit_s = self._settings.current.chat.catch_up_hours * 3600
        return Timing(self._client.user_id, self._server_clock.now(), limit_s, list(self._outages))

    async def _prune(self) -> None:
        while True:
            await self._db.write(self._forget_old_ids)
            await self._clock.sleep(_PRUNE_EVERY_S)

    def _forget_old_ids(self, tx: Tx) -> None:
        answerable_s = self._settings.current.chat.catch_up_hours * 3600
        seen.prune(tx, tx.now - max(_IDS_KEPT_S, 2 * answerable_s))

    def _memberships(self, answer: Json) -> list[tuple[RoomId, str, Json]]:
        return [
            (RoomId(room), membership, part)
            for membership in ("leave", "invite", "join")
            for room, part in section(answer, "rooms", membership).items()
            if membership != "join" or room not in self._joined
        ]
