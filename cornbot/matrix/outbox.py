"""Send the events that are queued in the outbox, each exactly once.

Each session is a lane: its events go in order, and no lane waits for another. What happens to an
event that is not accepted depends on the cause:

    The server is away or failing       Tried again, with growing pauses
    The account is locked or suspended  The same, until that is lifted
    A rate limit                        Tried again in turn with the other refused events
    The bot is muted, kicked or banned  Held, without any request, until it may post again
    Any other refusal                   Given up

An event is also given up after a day of being held, or of failing while the server is otherwise
working. Giving up is logged, drops the rest of that answer, and cuts the answer in the transcript
back to what the room has seen.
"""

import asyncio
import logging
from dataclasses import dataclass, replace
from functools import partial

from cornbot.core.clock import Clock
from cornbot.core.errors import MatrixError
from cornbot.core.ids import EventId, RoomId
from cornbot.core.json_access import section
from cornbot.core.operator_event_bus import EventBus
from cornbot.core.retry import retrying
from cornbot.db import inbox, outbox
from cornbot.db.interface import Database, Tx
from cornbot.db.keyed_worker import KeyedWorker, planning
from cornbot.db.outbox import Outgoing
from cornbot.matrix import event_metadata, long_text, media, outgoing_content
from cornbot.matrix.client import Client
from cornbot.matrix.crypto import Crypto, KeyRecipients
from cornbot.matrix.find_sent_event import find_own_event
from cornbot.matrix.homeserver_rate_limit import RateEstimator, RetryQueue
from cornbot.matrix.posting_permission import why_cannot_post
from cornbot.matrix.render import escape_markdown, render
from cornbot.matrix.room_state_requests import fetch_room_state
from cornbot.matrix.room_state_view import Room

log = logging.getLogger(__name__)
_SEND_TIMEOUT_S = 20
_MAX_REFUSALS = 5
_GIVE_UP_AFTER_S = 24 * 3600


@dataclass(frozen=True, slots=True)
class _NextEvent:
    """A lane's next event, with what the database says about it and its room."""

    event: Outgoing
    edits: EventId | None
    """The message that this event replaces, if its slot already has one."""
    outdated: bool
    """Whether it is a draft, and a newer text is waiting behind it."""
    from_earlier_start: bool
    """Whether it was queued before the bot last started, and so may have been sent already."""
    room_known: bool
    """Whether the room's stored state is current enough to decide who gets the room keys."""
    recipients: KeyRecipients | None
    bridged: bool
    blocked: str | None
    """Why the bot cannot post in the room, if it cannot."""
    expired: bool


@dataclass(slots=True)
class _Attempts:
    """What the attempts to send one event have shown so far."""

    began: float
    related: bool = True
    """False once the server has refused the event's thread."""
    may_have_arrived: bool = False
    rate_limited: bool = False
    refusals: int = 0
    failing_since: float | None = None
    last_error: MatrixError | None = None
    should_retry: bool = True


class Outbox:
    """The job that sends queued events. Queue one with `posting.post` or `db.outbox.enqueue`."""

    def __init__(
        self,
        db: Database,
        clock: Clock,
        event_bus: EventBus,
        client: Client,
        crypto: Crypto,
    ) -> None:
        self._db = db
        self._clock = clock
        self._event_bus = event_bus
        self._client = client
        self._crypto = crypto
        self._started = 0.0
        self._in_flight = 0
        self._tasks: asyncio.TaskGroup | None = None
        self._preparing: set[RoomId] = set()
        # The transaction ids of held events. Each is logged once and then skipped while held.
        self._held: set[str] = set()
        self._retries = RetryQueue(clock)
        # Render one text at a time. Rendering holds the GIL, so more threads would slow every room.
        self._rendering = asyncio.Lock()
        self.rate_estimator = RateEstimator(clock.monotonic)
        self.lanes = KeyedWorker(
            db, clock, outbox.QUEUED, self._next_events, self._deliver, give_up=_discard
        )

    async def run(self) -> None:
        self._started = await self._db.read(lambda tx: tx.now)
        try:
            async with asyncio.TaskGroup() as self._tasks:
                await self.lanes.run()
        finally:
            self._tasks = None

    async def wait_until_sent(self, txn_id: str) -> None:
        """Wait until an event has left the outbox.

        If the event is held because the bot may not post, withdraw it instead of waiting.
        """
        with self._db.signals.listen(outbox.sent_topic(txn_id)) as done:
            while await self._db.read(lambda tx: outbox.is_unsent(tx, txn_id)):
                if txn_id in self._held:
                    await self._db.write(lambda tx: outbox.withdraw_event(tx, txn_id))
                await self._clock.wait(done, 5)

    def share_keys_early(self, room: RoomId, recipients: KeyRecipients | None) -> None:
        """Share the room's keys in the background, so that an answer need not wait for that."""
        if recipients and self._tasks and room not in self._preparing:
            self._preparing.add(room)
            task = self._tasks.create_task(self._crypto.prepare(room, recipients))
            task.add_done_callback(lambda _: self._preparing.discard(room))

    def _next_events(self, tx: Tx, busy: frozenset[str]) -> dict[str, _NextEvent]:
        found = {}
        for lane in outbox.lanes(tx):
            if lane not in busy:
                with planning(lane):
                    queued = self._next_event(tx, lane)
                if queued and not (_must_hold(queued) and queued.event.txn_id in self._held):
                    found[lane] = queued
        return found

    def _next_event(self, tx: Tx, lane: str) -> _NextEvent | None:
        if (found := outbox.next_event(tx, lane)) is None:
            return None
        event, bot = found.event, self._client.user_id
        room = Room(tx, event.room_id)
        return _NextEvent(
            event,
            edits=outbox.event_of(tx, event.slot or event.txn_id),
            outdated=event.draft and outbox.outdated(tx, event),
            from_earlier_start=found.queued_at < self._started,
            room_known=room.membership(bot) == "join" and not inbox.holds_state_of(tx, room.id),
            recipients=room.key_recipients(),
            bridged=room.bridged,
            blocked=why_cannot_post(tx, room.id, bot),
            expired=tx.now - found.queued_at > _GIVE_UP_AFTER_S,
        )

    async def _deliver(self, queued: _NextEvent) -> None:
        event = queued.event
        if _must_hold(queued):
            log.warning(
                "A message for %s is held for up to a day: %s", event.room_id, queued.blocked
            )
            self._held.add(event.txn_id)
            return
        self._held.discard(event.txn_id)
        if event.withdrawn:
            log.info("Not sending the rest of a message to %s: it was withdrawn", event.room_id)
            await self._db.write(lambda tx: outbox.give_up(tx, event))
        elif queued.blocked and event.draft:
            await self._mark_sent(queued, None)
        elif queued.blocked:
            await self._give_up(queued, queued.blocked)
        elif event.markdown is not None and not long_text.is_file(event):
            async with self._rendering:
                parts = await long_text.expand_in_thread(event)
            await self._db.write(lambda tx: outbox.replace_with_parts(tx, parts))
        else:
            try:
                await self._send_with_retry(queued)
            except MatrixError as error:
                await self._give_up(queued, str(error))

    async def _give_up(self, queued: _NextEvent, reason: str) -> None:
        event = queued.event
        log.error("A message for %s was not delivered: %s", event.room_id, reason)
        self._event_bus.emit("matrix.send_failed", {"room_id": event.room_id})

        def record(tx: Tx) -> None:
            outbox.give_up(tx, event)
            if event.answer_id and not event.draft and not queued.blocked:
                outbox.enqueue(tx, _failure_notice(event, reason))

        await self._db.write(record)

    async def _send_with_retry(self, queued: _NextEvent) -> None:
        """Send the event, or upload its file. Raises MatrixError for a lasting refusal.

        If the event has to be held or was withdrawn, this returns and leaves it in the queue.
        """
        event, attempts = queued.event, _Attempts(self._clock.now())
        # A draft that may already have reached the server is never skipped, because it could then
        # appear after the final text.
        optional = event.draft and not queued.from_earlier_start
        if optional and (queued.outdated or not self.rate_estimator.allows_draft(opening=True)):
            await self._mark_sent(queued, None)
            return

        async def send() -> None:
            try:
                if attempts.last_error is None:
                    await self._attempt(queued, attempts)
                elif attempts.last_error.status == 429:
                    await self._retries.retry(partial(self._attempt_again, event, attempts))
                else:
                    await self._attempt_again(event, attempts)
            except MatrixError as error:
                if error.status == 429:
                    self._record_rate_limit(event, error, attempts)
                    if optional and not attempts.may_have_arrived:
                        await self._mark_sent(queued, None)
                        return
                else:
                    attempts.should_retry = await self._should_retry(queued, error, attempts)
                attempts.last_error = error
                raise

        def may_retry(error: BaseException) -> bool:
            return isinstance(error, MatrixError) and attempts.should_retry

        await retrying(self._clock, when=may_retry, longest_s=10)(send)

    def _record_rate_limit(self, event: Outgoing, error: MatrixError, attempts: _Attempts) -> None:
        # Only once per event: a room that is refused again and again must not stop all drafts.
        if not attempts.rate_limited:
            self.rate_estimator.refused()
            log.info("A send to %s was rate-limited: %s", event.room_id, error)
        attempts.rate_limited = True

    async def _should_retry(
        self, queued: _NextEvent, error: MatrixError, attempts: _Attempts
    ) -> bool:
        room = queued.event.room_id
        if error.account_blocked:
            if str(error) != str(attempts.last_error):
                log.error("A message for %s waits until the account is restored: %s", room, error)
            return True
        if error.transient:
            now = self._clock.monotonic()
            if attempts.failing_since is None:
                attempts.failing_since = now
            elif now - attempts.failing_since > _GIVE_UP_AFTER_S:
                if await self._is_reachable():
                    return False
                # The whole server is down, so the event is not at fault. Restart its timer.
                attempts.failing_since = now
            attempts.may_have_arrived = True
        elif error.is_retryable and attempts.refusals < _MAX_REFUSALS:
            attempts.refusals += await self._is_reachable()
            attempts.may_have_arrived = True
        elif error.errcode == "M_FORBIDDEN" and attempts.refusals < _MAX_REFUSALS:
            # The sync that tells of a mute or a kick may still be on its way.
            attempts.refusals += 1
        elif attempts.related and error.status in (400, 404) and _is_threaded(queued):
            log.warning("The thread was refused, so the reply goes to the room")
            attempts.related = False
            return True
        else:
            return False
        log.warning("A send to %s failed, and will be tried again: %s", room, error)
        return True

    async def _attempt_again(self, event: Outgoing, attempts: _Attempts) -> None:
        # During the wait someone may have left, turned on encryption, muted the bot or said !stop.
        queued = await self._db.read(lambda tx: self._next_event(tx, event.lane or event.room_id))
        if queued is None or queued.event.txn_id != event.txn_id:
            return
        if attempts.may_have_arrived and (found := await self._find_sent(event, attempts.began)):
            await self._mark_sent(queued, found)
        elif not queued.blocked and not queued.event.withdrawn:
            await self._attempt(queued, attempts)

    async def _attempt(self, queued: _NextEvent, attempts: _Attempts) -> None:
        event, recipients = queued.event, queued.recipients
        if not queued.room_known:
            # Outdated state could make the bot send without encryption.
            recipients = (await fetch_room_state(self._client, event.room_id)).key_recipients()
        if event.markdown is None:
            await self._mark_sent(queued, await self._send_event(queued, recipients, attempts))
            return
        uploaded = await media.upload(
            self._client,
            event.markdown.encode(),
            long_text.FILE_TYPE,
            long_text.FILE_NAME,
            encrypted=recipients is not None,
        )
        ready = replace(event, content={**event.content, **uploaded}, markdown=None)
        await self._db.write(lambda tx: outbox.replace_with_parts(tx, [ready]))

    async def _mark_sent(self, queued: _NextEvent, sent: EventId | None) -> None:
        is_edit = bool(queued.edits)
        await self._db.write(lambda tx: outbox.mark_sent(tx, queued.event, sent, is_edit=is_edit))

    async def _find_sent(self, event: Outgoing, began: float) -> EventId | None:
        """Return the event's id if an earlier attempt arrived but its response was lost.

        Sending it again could post it twice, because the server may have forgotten its transaction
        id. Raises MatrixError while the homeserver is unreachable.
        """
        # Try twice, in case the server came back between a failed search and `_is_reachable`.
        for _ in range(2):
            if routed := await self._db.read(lambda tx: outbox.sent_as(tx, event.txn_id)):
                return routed
            try:
                return await find_own_event(
                    self._client, event.room_id, (event_metadata.KEY, "txn"), event.txn_id, began
                )
            except MatrixError as error:
                if error.status == 429 or (error.is_retryable and not await self._is_reachable()):
                    raise
        log.warning("%s cannot be read, so a send is repeated without a check", event.room_id)
        return None

    async def _is_reachable(self) -> bool:
        """Whether the homeserver answers a simple request.

        Callers use this to tell an outage from a proxy that blocks one particular request.
        """
        try:
            await self._client.request("GET", "account", "whoami")
        except MatrixError:
            return False
        return True

    async def _send_event(
        self, queued: _NextEvent, recipients: KeyRecipients | None, attempts: _Attempts
    ) -> EventId:
        event, kind = queued.event, queued.event.type
        content = outgoing_content.content_of(
            event, queued.edits, related=attempts.related, bridged=queued.bridged
        )
        if recipients:
            encrypted = await self._crypto.encrypt(event.room_id, kind, content, recipients)
            kind, content = "m.room.encrypted", {**encrypted, **outgoing_content.metadata_of(event)}
        path = ("rooms", event.room_id, "send", kind, event.txn_id)
        self.rate_estimator.spend()
        self._in_flight += 1
        try:
            answer = await self._client.request("PUT", *path, body=content, timeout=_SEND_TIMEOUT_S)
        except MatrixError:
            self.rate_estimator.refund()
            raise
        finally:
            self._in_flight -= 1
        self.rate_estimator.accepted(self._in_flight)
        if not isinstance(answer.get("event_id"), str):
            raise MatrixError("The homeserver's answer to a send has no event id.")
        return EventId(answer["event_id"])


def _discard(tx: Tx, lane: str, error: Exception) -> None:
    """Drop an event that keeps raising an unexpected error, so that its session goes on."""
    log.error("A message for %r was not delivered: it kept failing", lane)
    outbox.give_up_head(tx, lane)


def _must_hold(queued: _NextEvent) -> bool:
    return bool(queued.blocked) and not (
        queued.expired or queued.event.withdrawn or queued.event.draft
    )


def _is_threaded(queued: _NextEvent) -> bool:
    relation = section(queued.event.content, "m.relates_to")
    return not queued.edits and relation.get("rel_type") == "m.thread"


def _failure_notice(event: Outgoing, reason: str) -> Outgoing:
    text = f"I could not deliver all of my answer. {escape_markdown(reason)} `!retry` asks again."
    metadata = {**section(event.content, event_metadata.KEY), "kind": "notice", "part": 0}
    content = {"msgtype": "m.notice", **render(text), event_metadata.KEY: metadata}
    if relation := section(event.content, "m.relates_to"):
        content["m.relates_to"] = relation
    return Outgoing(f"{event.txn_id}.failed", event.room_id, content, lane=event.lane)
