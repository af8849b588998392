"""Take events from the sync loop, decrypt and parse them, and pass each to the router once.

An event is stored first, and removed in the transaction that routes it. A batch with nothing to
decrypt skips the table: it is routed in the transaction that would have stored it.

An encrypted event whose key has not arrived is parked. It stays in the table, and is tried again
whenever keys arrive. After `matrix.key_wait_s` its sender is told.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from cornbot.config.live_settings import LiveSettings
from cornbot.core.clock import Clock
from cornbot.core.errors import CornbotError, where_raised
from cornbot.core.operator_event_bus import EventBus
from cornbot.db import inbox, rooms
from cornbot.db.inbox import Delivery, Parked
from cornbot.db.interface import Database, Tx
from cornbot.matrix import events
from cornbot.matrix.crypto import Crypto, Undecryptable
from cornbot.matrix.events import Edit, EncryptedEvent, Event, Redaction, RoomMessage, StateEvent
from cornbot.matrix.room_state_view import Room
from cornbot.matrix.sync_room_updates import LATE_AFTER_S

log = logging.getLogger(__name__)
_BATCH_SIZE = 200
_NOT_ENCRYPTED_NOTICE = (
    "Your message was not encrypted, and here I read only what a verified device has encrypted. "
    "Send it again from one."
)


@dataclass(frozen=True, slots=True)
class IncomingEvent:
    """An event as the router gets it, with how and when it arrived."""

    event: Event
    live: bool
    """False for history from before the first start, or before the invitation."""
    delayed: bool
    """Whether the event is known to have arrived late, for example after an outage."""
    age_s: float

    @property
    def is_late(self) -> bool:
        """Whether its sender may have written it before seeing the bot's latest messages."""
        return self.delayed or self.age_s > LATE_AFTER_S


class EventRouter(Protocol):
    """The methods of `cornbot.chat.router.Router`, which this package may not import."""

    def route(self, tx: Tx, incoming: IncomingEvent, /) -> None:
        """Act on an event, in the transaction that removes it from the inbox."""

    def should_wait_for_key(self, event: EncryptedEvent) -> bool:
        """Whether the event matters enough to be parked until its key arrives."""

    def report_unreadable(self, tx: Tx, event: EncryptedEvent, notice: str) -> None:
        """Tell the sender why their message was not read."""


@dataclass(frozen=True, slots=True)
class _Parsed:
    """A delivery after decrypting and parsing. `event` is None for keys and malformed events."""

    delivery: Delivery
    event: Event | None = None
    failure: Undecryptable | None = None


class Inbox:
    """Call `store` with a batch, then `process` with what it returns."""

    def __init__(
        self,
        settings: LiveSettings,
        db: Database,
        clock: Clock,
        event_bus: EventBus,
        crypto: Crypto,
        router: EventRouter,
    ) -> None:
        self._settings = settings
        self._db = db
        self._clock = clock
        self._event_bus = event_bus
        self._crypto = crypto
        self._router = router
        self._routing = asyncio.Lock()
        self._any_parked = True

    async def resume(self) -> None:
        """Route the deliveries that were stored but not routed before the last stop."""
        while deliveries := await self._db.read(lambda tx: inbox.waiting(tx, _BATCH_SIZE)):
            await self.process(deliveries)

    async def store(
        self,
        deliveries: Sequence[Delivery],
        save_progress: Callable[[Tx], None],
        *,
        flush: bool = False,
    ) -> list[Delivery]:
        """Store the deliveries that are new, and call `save_progress` in the same transaction.

        Returns those that are still to be passed to `process`. With `flush`, the transaction has
        reached the disk by then.
        """

        def store_for_later(tx: Tx) -> list[Delivery]:
            save_progress(tx)
            return inbox.add(tx, [new for each in deliveries if (new := inbox.admit(tx, each))])

        def route_now(parsed: Sequence[_Parsed], tx: Tx) -> list[Delivery]:
            save_progress(tx)
            for each in parsed:
                if (new := inbox.admit(tx, each.delivery)) and each.event:
                    self._route_event(tx, new, each.event, 0)
            return []

        # Unlike decrypting, parsing changes no keys, so it is safe before the batch is stored.
        if len(deliveries) <= _BATCH_SIZE and all(map(_needs_no_crypto, deliveries)):
            async with self._routing:
                try:
                    parsed = [await self._decrypt_and_parse(each) for each in deliveries]
                    return await self._db.write(partial(route_now, parsed), flush=flush)
                except CornbotError:
                    raise
                except Exception:
                    log.debug("A batch holds a bad event, which `process` will find")
        return await self._db.write(store_for_later, flush=flush)

    async def process(self, deliveries: Sequence[Delivery]) -> None:
        """Pass the keys among stored deliveries to `Crypto`, then route the events in order."""
        async with self._routing:
            keys = [each for each in deliveries if each.kind == "keys"]
            for each in keys:
                await self._crypto.receive(each.raw)
            # Events that were parked for these keys are older than this batch, so they go first.
            if keys and self._any_parked and self._crypto.keys_arrived.is_set():
                await self._retry_parked()
            for start in range(0, len(deliveries), _BATCH_SIZE):
                await self._route_batch(deliveries[start : start + _BATCH_SIZE])

    async def run(self) -> None:
        """Try parked events again as keys arrive, and as their wait runs out."""
        while True:
            self._crypto.keys_arrived.clear()
            if self._any_parked:
                async with self._routing:
                    await self._retry_parked()
            key_wait_s = self._settings.current.matrix.key_wait_s
            await self._clock.wait(self._crypto.keys_arrived, min(max(key_wait_s / 4, 0.25), 30))

    async def _retry_parked(self) -> None:
        self._crypto.keys_arrived.clear()
        self._any_parked, after = False, 0
        while found := await self._db.read(partial(inbox.parked, after=after, limit=_BATCH_SIZE)):
            await self._route_batch(found)
            after = found[-1].seq

    async def _route_batch(self, deliveries: Sequence[Delivery]) -> None:
        parsed = [await self._decrypt_and_parse(each) for each in deliveries]
        try:
            await self._db.write(partial(self._route_or_park, parsed))
        except CornbotError:
            raise
        except Exception:
            # Route the events one by one, so that only the event that raises is skipped.
            for each in parsed:
                try:
                    await self._db.write(partial(self._route_or_park, [each]))
                except CornbotError:
                    raise
                except Exception as error:
                    _log_skipped(each.delivery, where_raised(error))
                    await self._db.write(partial(inbox.remove, seq=each.delivery.seq))

    async def _decrypt_and_parse(self, delivery: Delivery) -> _Parsed:
        if delivery.kind == "keys":
            return _Parsed(delivery)
        room, raw = delivery.room_id, delivery.raw
        try:
            event = events.parse(room, raw)
            if isinstance(event, StateEvent) and event.type == "m.room.member":
                self._crypto.membership_changed(room, event.content)
            if isinstance(event, EncryptedEvent) and delivery.live:
                try:
                    event = events.parse(room, await self._crypto.decrypt(room, raw, hurry=True))
                except Undecryptable as failure:
                    assert isinstance(event, EncryptedEvent)
                    if self._router.should_wait_for_key(event):
                        self._report_decryption_failure(delivery, failure)
                        return _Parsed(delivery, event, failure)
        except events.Malformed as error:
            _log_skipped(delivery, str(error))
            return _Parsed(delivery)
        except CornbotError:
            raise
        except Exception as error:
            _log_skipped(delivery, where_raised(error))
            return _Parsed(delivery)
        return _Parsed(delivery, event)

    def _report_decryption_failure(self, delivery: Delivery, failure: Undecryptable) -> None:
        self._any_parked = True
        if not delivery.parked:
            room, event = delivery.room_id, delivery.raw["event_id"]
            log.warning("Cannot decrypt %s in %s: %s", event, room, failure.reason)
            self._event_bus.emit("matrix.decryption_failed", {"room_id": room, "event_id": event})

    def _route_or_park(self, parsed: Sequence[_Parsed], tx: Tx) -> None:
        for each in parsed:
            delivery, event = each.delivery, each.event
            waited_s = max(tx.now - delivery.received_at, 0)
            if each.failure and isinstance(event, EncryptedEvent):
                self._park(tx, delivery, event, each.failure, waited_s)
            elif inbox.remove(tx, delivery.seq) and event:
                self._route_event(tx, delivery, event, waited_s)

    def _route_event(self, tx: Tx, delivery: Delivery, event: Event, waited_s: float) -> None:
        if refused := self._refuse_unencrypted(tx, delivery, event):
            log.warning("Refused %s in %s: it was not encrypted", event.id, event.room)
            self._router.report_unreadable(tx, refused, _NOT_ENCRYPTED_NOTICE)
            return
        if isinstance(event, StateEvent):
            rooms.put_state(
                tx, event.room, event.type, event.key, event.sender, event.content, event.id
            )
        elif isinstance(event, Redaction):
            rooms.redact_state(tx, event.room, event.target)
            inbox.remove_parked(tx, event.target)
        delayed = delivery.delayed or bool(delivery.parked) or waited_s > LATE_AFTER_S
        age_s = event.age_s if delivery.age_s is None else delivery.age_s
        self._router.route(tx, IncomingEvent(event, delivery.live, delayed, age_s + waited_s))

    def _refuse_unencrypted(
        self, tx: Tx, delivery: Delivery, event: Event
    ) -> EncryptedEvent | None:
        """Return the event to report, if it is a message that should have been encrypted.

        With `matrix.signed_devices_only`, an unencrypted message in an encrypted room is refused,
        because no signed device vouches for it.
        """
        if not (self._settings.current.matrix.signed_devices_only and delivery.live):
            return None
        is_user_text = isinstance(event, Edit) or (
            isinstance(event, RoomMessage) and event.msgtype != "m.notice"
        )
        if not is_user_text or delivery.raw["type"] not in events.MESSAGE_TYPES:
            return None
        as_encrypted = events.parse(event.room, {**delivery.raw, "type": "m.room.encrypted"})
        assert isinstance(as_encrypted, EncryptedEvent)
        matters = Room(tx, event.room).encrypted and self._router.should_wait_for_key(as_encrypted)
        return as_encrypted if matters else None

    def _park(
        self,
        tx: Tx,
        delivery: Delivery,
        event: EncryptedEvent,
        failure: Undecryptable,
        waited_s: float,
    ) -> None:
        settings = self._settings.current
        overdue = failure.permanent or waited_s >= settings.matrix.key_wait_s
        stored = inbox.park(tx, delivery.seq, Parked.SENDER_NOTIFIED if overdue else Parked.WAITING)
        if stored and overdue and delivery.parked != Parked.SENDER_NOTIFIED:
            notice = f"I could not decrypt your message. {failure.reason}"
            self._router.report_unreadable(tx, event, notice)
        if failure.permanent or (overdue and waited_s > settings.chat.catch_up_hours * 3600):
            inbox.remove(tx, delivery.seq)


def _needs_no_crypto(delivery: Delivery) -> bool:
    return delivery.kind != "keys" and delivery.raw.get("type") != "m.room.encrypted"


def _log_skipped(delivery: Delivery, why: str) -> None:
    log.warning("Skipped a malformed event in %s: %s", delivery.room_id, why)
