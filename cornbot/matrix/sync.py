"""The sync loop, which stores each batch with its token before anything acts on it."""

import asyncio
import json
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from cornbot.config.live import LiveSettings
from cornbot.core.announcements import Announcements
from cornbot.core.clock import Clock, backoff
from cornbot.core.errors import MatrixError
from cornbot.core.health import Health
from cornbot.core.ids import Json, RoomId, new_id
from cornbot.matrix import batch
from cornbot.matrix.client import Client
from cornbot.matrix.inbox import Inbox
from cornbot.matrix.shapes import section
from cornbot.store import rooms, values
from cornbot.store.database import Database, Tx
from cornbot.store.inbox import Delivery

log = logging.getLogger(__name__)
TOKEN = "sync_token"
_GAPS = "sync_gaps"
_GAP_ATTEMPTS = 5
_GAP_RETRY_S = 10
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


def _put_off(tx: Tx, name: str, start: str) -> None:
    values.put(tx, _GAPS, {**(values.get(tx, _GAPS) or {}), name: start})
    tx.signal(_GAPS)


class Sync:
    def __init__(
        self,
        settings: LiveSettings,
        db: Database,
        clock: Clock,
        announcements: Announcements,
        health: Health,
        client: Client,
        inbox: Inbox,
        fences: Sequence[Callable[[], Awaitable[None]]],
    ) -> None:
        self._settings = settings
        self._db = db
        self._clock = clock
        self._announcements = announcements
        self._health = health
        self._client = client
        self._inbox = inbox
        self._fences = fences
        self._salt = new_id("start")
        self._since: str | None = None
        self._joined: set[RoomId] = set()
        self._keys: Json = {}
        self._failures = Counter[RoomId]()

    async def catch_up(self) -> None:
        """Route what was stored and what was missed. Until then nothing may be sent."""
        self._since, joined = await self._db.read(
            lambda tx: (values.get(tx, TOKEN), rooms.joined(tx))
        )
        self._joined = set(joined)
        await self._inbox.resume()
        await self._step_until_done(0)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._fill_gaps())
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
                self._announcements.emit("matrix.sync_failed", {"status": error.status})
                await self._clock.sleep(min(error.retry_after or delay, 60))
                wait_s, self._salt = 0, new_id("start")
            else:
                self._health.synced()
                self._failures.clear()
                return

    async def _step(self, wait_s: int) -> None:
        query = {
            "since": self._since,
            "timeout": wait_s * 1000,
            "filter": _filter(100 if self._since else 20, self._salt),
        }
        # A first sync of a large account takes the server a long time.
        patience = wait_s + (20 if wait_s else 90 if self._since else 600)
        self._health.turned(patience)
        answer = await self._client.request("GET", "sync", query=query, timeout=patience)
        token = answer.get("next_batch")
        if not isinstance(token, str):
            raise MatrixError("The homeserver's answer to /sync has no next_batch.")
        span = batch.Span(
            self._since, not wait_s, self._settings.current.chat.catch_up_hours * 3600
        )
        deliveries = await self._unpack(answer, span)
        memberships = self._memberships(answer)

        def advance(tx: Tx) -> None:
            values.put(tx, TOKEN, token)
            for room, membership, part in memberships:
                inviter = batch.inviter_of(part, self._client.user_id)
                rooms.set_membership(tx, room, membership, inviter or None)

        # The server deletes to-device events once it sees the next token.
        precious = bool(section(answer, "to_device").get("events"))
        if deliveries or memberships or self._since is None:
            deliveries = await self._inbox.store(deliveries, advance, flush=precious)
        self._since, self._keys = token, batch.keys_of(answer)
        for room, membership, _ in memberships:
            (self._joined.add if membership == "join" else self._joined.discard)(room)
        await self._inbox.take(deliveries)

    async def _unpack(self, answer: Json, span: batch.Span) -> list[Delivery]:
        keys = batch.keys_of(answer)
        news = any(any(section(keys, name).values()) for name in ("to_device", "device_lists"))
        found = [Delivery("keys", RoomId(""), keys)] if news or keys != self._keys else []
        for room, part in section(answer, "rooms", "leave").items():
            found += batch.state_of(RoomId(room), part)
        for room, part in section(answer, "rooms", "join").items():
            found += await self._room(RoomId(room), part, span)
        return found

    async def _room(self, room: RoomId, part: Json, span: batch.Span) -> list[Delivery]:
        """A gap that the server keeps failing on is put off, so that other rooms go on."""
        new, page = room not in self._joined, self._failures[room] < _GAP_ATTEMPTS
        if not page and not new and (start := batch.gap_in(part, span)):
            log.error("Part of %s cannot be read now; it will be answered late", room)
            await self._db.write(lambda tx: _put_off(tx, f"{room} {span.since}", start))
        try:
            return await batch.deliveries_of(
                self._client, room, part, span, just_joined=new, page=page
            )
        except MatrixError:
            self._failures[room] += 1
            raise

    async def _fill_gaps(self) -> None:
        with self._db.signals.listen(_GAPS) as put_off:
            while True:
                put_off.clear()
                gaps = await self._db.read(lambda tx: values.get(tx, _GAPS)) or {}
                for name, start in gaps.items():
                    with suppress(MatrixError):
                        await self._fill_gap(name, start)
                await self._clock.wait(put_off, _GAP_RETRY_S if gaps else 3600)

    async def _fill_gap(self, name: str, start: str) -> None:
        room, _, since = name.rpartition(" ")
        span = batch.Span(since, True, self._settings.current.chat.catch_up_hours * 3600)
        found = await batch.late_deliveries(self._client, RoomId(room), start, span)

        def close(tx: Tx) -> None:
            values.put(tx, _GAPS, {k: v for k, v in values.get(tx, _GAPS).items() if k != name})

        await self._inbox.take(await self._inbox.store(found, close))

    def _memberships(self, answer: Json) -> list[tuple[RoomId, str, Json]]:
        return [
            (RoomId(room), membership, part)
            for membership in ("leave", "invite", "join")
            for room, part in section(answer, "rooms", membership).items()
            if membership != "join" or room not in self._joined
        ]
