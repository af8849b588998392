"""Sending what the outbox holds, each event once."""

import asyncio
import logging
from contextlib import AsyncExitStack
from dataclasses import dataclass

from cornbot.core.announcements import Announcements
from cornbot.core.clock import Clock, backoff
from cornbot.core.errors import MatrixError
from cornbot.core.ids import EventId, RoomId
from cornbot.matrix import mark, mentions, wire
from cornbot.matrix.budget import Budget
from cornbot.matrix.client import Client
from cornbot.matrix.crypto import Audience, Crypto
from cornbot.matrix.pagination import find_own_event
from cornbot.matrix.rooms import Room
from cornbot.matrix.shapes import section
from cornbot.matrix.survey import fetch_survey
from cornbot.store import inbox, outbox
from cornbot.store.database import Database, Tx
from cornbot.store.lanes import Lanes
from cornbot.store.outbox import Outgoing

log = logging.getLogger(__name__)
_SEND_TIMEOUT_S = 20
_PROXY_REFUSALS = 5


@dataclass(frozen=True, slots=True)
class _Head:
    event: Outgoing
    edits: EventId | None
    outdated: bool
    inherited: bool
    """Queued before this start, so it may have reached the server already."""
    room_known: bool
    audience: Audience | None
    names_nobody: bool


class Outbox:
    def __init__(
        self,
        db: Database,
        clock: Clock,
        announcements: Announcements,
        client: Client,
        crypto: Crypto,
    ) -> None:
        self._db = db
        self._clock = clock
        self._announcements = announcements
        self._client = client
        self._crypto = crypto
        self._started = 0.0
        self._in_flight = 0
        self._tasks: asyncio.TaskGroup | None = None
        self._preparing: set[RoomId] = set()
        # Under a rate limit, events wait here in order instead of all knocking at once.
        self._line = asyncio.Lock()
        self.budget = Budget(clock.monotonic)
        self.lanes = Lanes(db, clock, outbox.QUEUED, self._heads, self._deliver)

    async def run(self) -> None:
        self._started = await self._db.read(lambda tx: tx.now)
        try:
            async with asyncio.TaskGroup() as self._tasks:
                await self.lanes.run()
        finally:
            self._tasks = None

    async def settled(self, txn_id: str) -> None:
        with self._db.signals.listen(outbox.sent_topic(txn_id)) as done:
            while await self._db.read(lambda tx: outbox.is_unsent(tx, txn_id)):
                await self._clock.wait(done, 5)

    def prepare(self, room: RoomId, audience: Audience | None) -> None:
        """Share the room's keys in the background, so that an answer need not wait for that."""
        if audience and self._tasks and room not in self._preparing:
            self._preparing.add(room)
            task = self._tasks.create_task(self._crypto.prepare(room, audience))
            task.add_done_callback(lambda _: self._preparing.discard(room))

    def _heads(self, tx: Tx, busy: frozenset[str]) -> dict[str, _Head]:
        heads = {}
        for lane in outbox.lanes(tx):
            if lane not in busy and (found := outbox.head(tx, lane)):
                event, queued_at = found
                room = Room(tx, event.room_id)
                audience = room.audience()
                heads[lane] = _Head(
                    event,
                    edits=outbox.event_of(tx, event.slot or event.txn_id),
                    outdated=event.draft and outbox.outdated(tx, event),
                    inherited=queued_at < self._started,
                    room_known=room.membership(self._client.user_id) == "join"
                    and not inbox.holds_state_of(tx, room.id),
                    audience=audience,
                    names_nobody=not audience
                    and mentions.is_needless(event.content, room, self._client.user_id),
                )
        return heads

    async def _deliver(self, head: _Head) -> None:
        event = head.event
        try:
            sent = await self._insist(head)
        except MatrixError as error:
            log.error("The homeserver refused an event for %s: %s", event.room_id, error)
            self._announcements.emit("matrix.send_failed", {"room_id": event.room_id})
            sent = None
        await self._db.write(lambda tx: outbox.mark_sent(tx, event, sent, is_edit=bool(head.edits)))

    async def _insist(self, head: _Head) -> EventId | None:
        """None for a draft that was left out. Raises MatrixError for a lasting refusal."""
        event, related, refusals = head.event, True, 0
        # A draft that may have arrived is seen through: it must not land after the final text.
        optional = event.draft and not head.inherited
        spare = self.budget.allows_draft(opening=True) and not self._line.locked()
        if optional and (head.outdated or not spare):
            return None
        began, may_have_arrived = self._clock.now(), False
        async with AsyncExitStack() as place:
            in_line = self._line.locked()
            if in_line:
                await place.enter_async_context(self._line)
            for attempt, delay in enumerate(backoff(longest=10)):
                try:
                    if may_have_arrived and (found := await self._find_sent(event, began)):
                        return found
                    return await self._put(head, related, stale=in_line or attempt > 0)
                except MatrixError as error:
                    if error.status == 429:
                        self.budget.refused()
                        if optional:
                            return None
                        if not in_line:
                            in_line, others_ahead = True, self._line.locked()
                            await place.enter_async_context(self._line)
                            if others_ahead:
                                continue
                    elif error.transient or (error.passing and refusals < _PROXY_REFUSALS):
                        refusals += not error.transient and await self._is_reachable()
                        log.warning("A send failed, and will be tried again: %s", error)
                        optional, may_have_arrived = False, True
                    elif related and error.status in (400, 404) and _is_threaded(head):
                        log.warning("The thread was refused, so the reply goes to the room")
                        related = False
                        continue
                    else:
                        raise
                    await self._clock.sleep(error.retry_after or delay)
        raise AssertionError("the delays never end")

    async def _find_sent(self, event: Outgoing, began: float) -> EventId | None:
        """Look for a send whose answer was lost, as the server may have forgotten its txn id.

        Raises MatrixError while the homeserver is unreachable.
        """
        # Twice, in case the server came back between the first look and the check after it.
        for _ in range(2):
            if routed := await self._db.read(lambda tx: outbox.sent_as(tx, event.txn_id)):
                return routed
            try:
                return await find_own_event(
                    self._client, event.room_id, (mark.KEY, "txn"), event.txn_id, began
                )
            except MatrixError as error:
                if error.status == 429 or (error.passing and not await self._is_reachable()):
                    raise
        log.warning("%s cannot be read, so a send is repeated without a check", event.room_id)
        return None

    async def _is_reachable(self) -> bool:
        """Tells a proxy that filters one event from one whose homeserver is away."""
        try:
            await self._client.request("GET", "account", "whoami")
        except MatrixError:
            return False
        return True

    async def _put(self, head: _Head, related: bool, *, stale: bool) -> EventId:
        event = head.event
        kind, content = event.type, wire.content_of(event, head.edits, related=related)
        audience = head.audience
        if not head.room_known:
            audience = await self._ask_audience(event.room_id)
        elif stale:
            # Someone may have left, or encryption begun, during the wait.
            audience = await self._db.read(lambda tx: Room(tx, event.room_id).audience())
        if audience:
            sealed = await self._crypto.encrypt(event.room_id, kind, content, audience)
            kind, content = "m.room.encrypted", {**sealed, **wire.stamp(event)}
        elif head.names_nobody and head.room_known and not stale:
            del content[mentions.KEY]
        path = ("rooms", event.room_id, "send", kind, event.txn_id)
        self.budget.spend()
        self._in_flight += 1
        try:
            answer = await self._client.request("PUT", *path, body=content, timeout=_SEND_TIMEOUT_S)
        except MatrixError as error:
            if error.status != 429:
                self.budget.refund()
            raise
        finally:
            self._in_flight -= 1
        self.budget.accepted(self._in_flight)
        if not isinstance(answer.get("event_id"), str):
            raise MatrixError("The homeserver's answer to a send has no event id.")
        return EventId(answer["event_id"])

    async def _ask_audience(self, room: RoomId) -> Audience | None:
        """For a room whose state is not stored yet. Guessing could send in clear."""
        return (await fetch_survey(self._client, room)).audience()


def _is_threaded(head: _Head) -> bool:
    relation = section(head.event.content, "m.relates_to")
    return not head.edits and relation.get("rel_type") == "m.thread"
