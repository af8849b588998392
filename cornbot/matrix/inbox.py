"""From stored deliveries to routed events, holding back those whose keys are still to come."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from cornbot.config.live import LiveSettings
from cornbot.core.clock import Clock
from cornbot.core.errors import CornbotError, where_raised
from cornbot.core.event_bus import EventBus
from cornbot.db import inbox, rooms
from cornbot.db.database import Database, Tx
from cornbot.db.inbox import Delivery, Parked
from cornbot.matrix import events
from cornbot.matrix.crypto import Crypto, Undecryptable
from cornbot.matrix.events import Edit, EncryptedEvent, Event, Redaction, RoomMessage, StateEvent
from cornbot.matrix.rooms import Room
from cornbot.matrix.sync_batch import LATE_AFTER_S

log = logging.getLogger(__name__)
_AT_A_TIME = 200
_IN_CLEAR = (
    "Your message was not encrypted, and here I read only what a verified device has encrypted. "
    "Send it again from one."
)


@dataclass(frozen=True, slots=True)
class IncomingEvent:
    event: Event
    live: bool
    """False for history from before the first start, or before the invitation."""
    delayed: bool
    """Whether it is known to have come late, through no fault of its sender."""
    age_s: float


class Receiver(Protocol):
    def route(self, tx: Tx, arrival: IncomingEvent) -> None: ...

    def should_wait_for_key(self, event: EncryptedEvent) -> bool: ...

    def report_unreadable(self, tx: Tx, event: EncryptedEvent, notice: str) -> None: ...


@dataclass(frozen=True, slots=True)
class _Opened:
    delivery: Delivery
    event: Event | None = None
    failure: Undecryptable | None = None


class Inbox:
    def __init__(
        self,
        settings: LiveSettings,
        db: Database,
        clock: Clock,
        event_bus: EventBus,
        crypto: Crypto,
        receiver: Receiver,
    ) -> None:
        self._settings = settings
        self._db = db
        self._clock = clock
        self._event_bus = event_bus
        self._crypto = crypto
        self._receiver = receiver
        self._routing = asyncio.Lock()
        self._any_parked = True

    async def resume(self) -> None:
        while deliveries := await self._db.read(lambda tx: inbox.waiting(tx, _AT_A_TIME)):
            await self.take(deliveries)

    async def store(
        self, deliveries: Sequence[Delivery], beside: Callable[[Tx], None], *, flush: bool = False
    ) -> list[Delivery]:
        """Store the deliveries in one transaction with `beside`, less those seen before.

        Returns what is still to be passed to `take`.
        """

        def keep(tx: Tx) -> list[Delivery]:
            beside(tx)
            return inbox.add(tx, [new for each in deliveries if (new := inbox.admit(tx, each))])

        def route(opened: Sequence[_Opened], tx: Tx) -> list[Delivery]:
            beside(tx)
            for each in opened:
                if (new := inbox.admit(tx, each.delivery)) and each.event:
                    self._pass_on(tx, new, each.event, 0)
            return []

        # Opening clear events changes nothing, so they can be routed in that very transaction.
        if len(deliveries) <= _AT_A_TIME and all(map(_is_clear, deliveries)):
            async with self._routing:
                try:
                    opened = [await self._open(each) for each in deliveries]
                    return await self._db.write(partial(route, opened), flush=flush)
                except CornbotError:
                    raise
                except Exception:
                    log.debug("A batch holds a bad event, which `take` will find")
        return await self._db.write(keep, flush=flush)

    async def take(self, deliveries: Sequence[Delivery]) -> None:
        async with self._routing:
            keys = [each for each in deliveries if each.kind == "keys"]
            for each in keys:
                await self._crypto.receive(each.raw)
            # What waited for these keys was said before anything in this batch.
            if keys and self._any_parked and self._crypto.keys_arrived.is_set():
                await self._retry_parked()
            for start in range(0, len(deliveries), _AT_A_TIME):
                await self._route(deliveries[start : start + _AT_A_TIME])

    async def run(self) -> None:
        """Try parked events again as keys arrive, and as their wait runs out."""
        while True:
            self._crypto.keys_arrived.clear()
            if self._any_parked:
                async with self._routing:
                    await self._retry_parked()
            patience = self._settings.current.matrix.key_wait_s
            await self._clock.wait(self._crypto.keys_arrived, min(max(patience / 4, 0.25), 30))

    async def _retry_parked(self) -> None:
        self._crypto.keys_arrived.clear()
        self._any_parked, after = False, 0
        while found := await self._db.read(partial(inbox.parked, after=after, limit=_AT_A_TIME)):
            await self._route(found)
            after = found[-1].seq

    async def _route(self, deliveries: Sequence[Delivery]) -> None:
        opened = [await self._open(each) for each in deliveries]
        try:
            await self._db.write(partial(self._settle, opened))
        except CornbotError:
            raise
        except Exception:
            # One bad event must not cost the others, so find it.
            for each in opened:
                try:
                    await self._db.write(partial(self._settle, [each]))
                except CornbotError:
                    raise
                except Exception as error:
                    _skip(each.delivery, where_raised(error))
                    await self._db.write(partial(inbox.remove, seq=each.delivery.seq))

    async def _open(self, delivery: Delivery) -> _Opened:
        if delivery.kind == "keys":
            return _Opened(delivery)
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
                    if self._receiver.should_wait_for_key(event):
                        self._note_failure(delivery, failure)
                        return _Opened(delivery, event, failure)
        except events.Malformed as error:
            _skip(delivery, str(error))
            return _Opened(delivery)
        except CornbotError:
            raise
        except Exception as error:
            _skip(delivery, where_raised(error))
            return _Opened(delivery)
        return _Opened(delivery, event)

    def _note_failure(self, delivery: Delivery, failure: Undecryptable) -> None:
        self._any_parked = True
        if not delivery.parked:
            where = {"room_id": delivery.room_id, "event_id": delivery.raw["event_id"]}
            log.warning("Cannot decrypt %s in %s: %s", *reversed(where.values()), failure.reason)
            self._event_bus.emit("matrix.decryption_failed", where)

    def _settle(self, opened: Sequence[_Opened], tx: Tx) -> None:
        for each in opened:
            delivery, event = each.delivery, each.event
            waited = max(tx.now - delivery.received_at, 0)
            if each.failure and isinstance(event, EncryptedEvent):
                self._hold(tx, delivery, event, each.failure, waited)
            elif inbox.remove(tx, delivery.seq) and event:
                self._pass_on(tx, delivery, event, waited)

    def _pass_on(self, tx: Tx, delivery: Delivery, event: Event, waited: float) -> None:
        if refused := self._refused_in_clear(tx, delivery, event):
            log.warning("Refused %s in %s: it was not encrypted", event.id, event.room)
            self._receiver.report_unreadable(tx, refused, _IN_CLEAR)
            return
        if isinstance(event, StateEvent):
            rooms.put_state(tx, event.room, event.type, event.key, event.sender, event.content)
        elif isinstance(event, Redaction):
            inbox.remove_parked(tx, event.target)
        delayed = delivery.delayed or bool(delivery.parked) or waited > LATE_AFTER_S
        age_s = event.age_s if delivery.age_s is None else delivery.age_s
        self._receiver.route(tx, IncomingEvent(event, delivery.live, delayed, age_s + waited))

    def _refused_in_clear(self, tx: Tx, delivery: Delivery, event: Event) -> EncryptedEvent | None:
        """No device vouches for clear text, so it would be a way round the strict mode."""
        if not (self._settings.current.matrix.signed_devices_only and delivery.live):
            return None
        speaks = isinstance(event, Edit) or (
            isinstance(event, RoomMessage) and event.msgtype != "m.notice"
        )
        if not speaks or delivery.raw["type"] != "m.room.message":
            return None
        sealed = events.parse(event.room, {**delivery.raw, "type": "m.room.encrypted"})
        assert isinstance(sealed, EncryptedEvent)
        matters = Room(tx, event.room).encrypted and self._receiver.should_wait_for_key(sealed)
        return sealed if matters else None

    def _hold(
        self,
        tx: Tx,
        delivery: Delivery,
        event: EncryptedEvent,
        failure: Undecryptable,
        waited: float,
    ) -> None:
        settings = self._settings.current
        overdue = failure.permanent or waited >= settings.matrix.key_wait_s
        stored = inbox.park(tx, delivery.seq, Parked.TOLD if overdue else Parked.WAITING)
        if stored and overdue and delivery.parked != Parked.TOLD:
            notice = f"I could not decrypt your message. {failure.reason}"
            self._receiver.report_unreadable(tx, event, notice)
        if failure.permanent or (overdue and waited > settings.chat.catch_up_hours * 3600):
            inbox.remove(tx, delivery.seq)


def _is_clear(delivery: Delivery) -> bool:
    return delivery.kind != "keys" and delivery.raw.get("type") != "m.room.encrypted"


def _skip(delivery: Delivery, why: str) -> None:
    log.warning("Skipped a malformed event in %s: %s", delivery.room_id, why)
