"""Deliver reminders when they are due.

A reminder that cannot be delivered yet keeps its due time and is tried again. When it finally
arrives, it says that it is late. That happens while its room is being upgraded, while its owner is
over the limit on scheduled prompts, and after an unexpected error.
"""

import logging
from collections import deque
from enum import Enum, auto
from functools import partial

from cornbot.config.access import is_operator, may_chat
from cornbot.config.live_settings import LiveSettings
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.errors import StorageError, describe_exception
from cornbot.core.ids import EventId, MessageId, RoomId, UserId, derived_id
from cornbot.core.session_types import Entry, Session, session_key
from cornbot.db import outbox, queue, replies, room_successors, sessions, transcript
from cornbot.db.interface import Database, Tx
from cornbot.db.queue import ItemKind, QueuedMessage
from cornbot.features.reminders import queries, schedule
from cornbot.features.reminders.queries import Reminder
from cornbot.matrix import posting
from cornbot.matrix.event_metadata import EventMetadata
from cornbot.matrix.posting_permission import why_cannot_post
from cornbot.matrix.render import escape_markdown
from cornbot.matrix.room_state_view import PRESENT, Room

log = logging.getLogger(__name__)
# Waits use the monotonic clock, which ignores a suspend or a change of the system time. So no wait
# is longer than this, and the real time is then checked again.
_MAX_WAIT_S = 60
_LATE_S = 120
_RECHECK_S = 1
_RETRY_FAILED_S = 600
_UPGRADE_WAIT_S = 30 * 86400
_MINUTE_S = 60
_HOUR_S = 3600


class _Outcome(Enum):
    DELIVERED = auto()
    POSTPONED = auto()
    MOVED = auto()
    ENDED = auto()


class _PromptLimit:
    """Enforces the limits per minute and per hour on each user's scheduled prompts."""

    def __init__(self) -> None:
        self._queued: dict[UserId, deque[float]] = {}

    def free_at(self, settings: Settings, user: UserId) -> float:
        """Return the earliest time for the user's next prompt, which may be in the past."""
        limits, times = settings.limits, self._queued.get(user, deque())
        if is_operator(settings.access, user):
            return 0
        windows = (limits.turns_per_minute, _MINUTE_S), (limits.scheduled_turns_per_hour, _HOUR_S)
        return max((times[-most] + span for most, span in windows if len(times) >= most), default=0)

    def count(self, user: UserId, now: float) -> None:
        times = self._queued.setdefault(user, deque())
        times.append(now)
        while times[0] < now - _HOUR_S:
            times.popleft()


async def deliver_reminders(
    settings: LiveSettings, db: Database, clock: Clock, bot: UserId
) -> None:
    """Deliver each reminder when it is due, until cancelled."""
    limit = _PromptLimit()
    retry_at: dict[int, float] = {}

    async def attempt(reminder: Reminder) -> float | None:
        """Return the monotonic time at which to try again, if the reminder is still due."""
        number, now, current = reminder.number, clock.monotonic(), settings.current
        if reminder.is_prompt and (free_at := limit.free_at(current, reminder.user)) > now:
            if number not in retry_at:
                log.warning(
                    "Reminder %d waits: %s has reached limits.turns_per_minute or "
                    "limits.scheduled_turns_per_hour",
                    number,
                    reminder.user,
                )
            return min(free_at, now + _MAX_WAIT_S)
        try:
            outcome = await db.write(partial(_deliver_if_possible, current, bot, number))
        except StorageError:
            raise
        except Exception as error:
            log.error("Reminder %d failed, and is kept: %s", number, describe_exception(error))
            return now + _RETRY_FAILED_S
        if outcome is _Outcome.POSTPONED:
            if number not in retry_at:
                log.info("Reminder %d waits for a room upgrade to be followed", number)
            # People usually join an upgraded room within seconds, but some take days. So the longer
            # the reminder has waited, the less often it is tried.
            return now + min(_RECHECK_S + (clock.now() - reminder.due) / 10, _MAX_WAIT_S)
        if outcome is _Outcome.DELIVERED and reminder.is_prompt:
            limit.count(reminder.user, now)
        return None

    with db.signals.listen(queries.TOPIC) as wake:
        while True:
            wake.clear()
            began, now = clock.now(), clock.monotonic()
            overdue = await db.read(partial(queries.due_by, moment=began))
            waiting = {}
            for reminder in overdue:
                planned = retry_at.get(reminder.number, now)
                again = planned if planned > now else await attempt(reminder)
                if again is not None:
                    waiting[reminder.number] = again
            retry_at = waiting
            waits = [_MAX_WAIT_S, *(at - clock.monotonic() for at in retry_at.values())]
            if due := await db.read(partial(queries.next_due, after=began)):
                waits.append(due - clock.now())
            await clock.wait(wake, max(min(waits), 0.05))


def _deliver_if_possible(settings: Settings, bot: UserId, number: int, tx: Tx) -> _Outcome:
    """Queue a due reminder and schedule its next repeat, in one transaction.

    If several repeats were missed, the reminder is delivered only once.
    """
    reminder = queries.find(tx, number)
    if reminder is None or reminder.due > tx.now:
        return _Outcome.ENDED
    room, zone = Room(tx, reminder.room_id), reminder.time_zone
    upgrades = [successor for successor in room_successors.list_all(tx) if successor.is_upgrade]
    may_wait = tx.now - reminder.due < _UPGRADE_WAIT_S
    if upgrade := next((successor for successor in upgrades if successor.parent == room.id), None):
        # Threads are still being moved to the new room, and the reminder's thread may be one.
        if upgrade.carrying and may_wait:
            return _Outcome.POSTPONED
        key = session_key(upgrade.room)
        sessions.ensure(tx, key, upgrade.room)
        queries.move_room(tx, room.id, sessions.get(tx, key))
        return _Outcome.MOVED
    predecessors = [
        successor.parent
        for successor in upgrades
        if room.id in room_successors.versions(tx, successor.parent)
    ]
    if may_wait and (
        _is_muted_by_upgrade(tx, room, bot) or _awaits_owner(tx, room, reminder.user, predecessors)
    ):
        return _Outcome.POSTPONED
    present = room.membership(reminder.user) in PRESENT and room.membership(bot) == "join"
    if not present or not may_chat(settings.access, reminder.user, room.id):
        log.warning("Dropped reminder %d: %s cannot reach me in %s", number, reminder.user, room.id)
        queries.end(tx, number)
        return _Outcome.ENDED
    _deliver(tx, reminder, room, bot)
    following = schedule.next_repeat(reminder.cron, zone, tx.now) if reminder.cron else None
    queries.reschedule(tx, number, following, zone)
    return _Outcome.DELIVERED


def _is_muted_by_upgrade(tx: Tx, room: Room, bot: UserId) -> bool:
    """Whether the room was upgraded, and the bot may no longer post in this old version."""
    is_upgraded = bool(room.state("m.room.tombstone"))
    return (
        is_upgraded and room.membership(bot) == "join" and bool(why_cannot_post(tx, room.id, bot))
    )


def _awaits_owner(tx: Tx, room: Room, owner: UserId, predecessors: list[RoomId]) -> bool:
    """Whether the reminder's owner is still in the old room and has not joined its upgrade."""
    # Being invited to the new room is not enough: upgrades invite people automatically, and
    # messages sent before they join may be hidden from them.
    not_yet = not room.state("m.room.member", owner) or room.membership(owner) == "invite"
    return not_yet and any(Room(tx, old).membership(owner) in PRESENT for old in predecessors)


def _deliver(tx: Tx, reminder: Reminder, room: Room, bot: UserId) -> None:
    # The id is derived, not random, so that after a backup is restored the bot can still tell that
    # this reminder was delivered.
    number = reminder.number
    delivery = EventId(derived_id("reminder", reminder.message_id, str(number), str(reminder.due)))
    key = session_key(room.id, reminder.thread_root)
    sessions.ensure(tx, key, room.id, reminder.thread_root)
    name = room.display_name(reminder.user)
    words = reminder.text
    if tx.now - reminder.due > _LATE_S:
        due = schedule.local_time(reminder.due, reminder.time_zone)
        words += f"\n\nThis is late: it was due on {due}."
    if not reminder.is_prompt:
        _post(tx, reminder, room, sessions.get(tx, key), MessageId(delivery), words)
    elif not replies.answers_for(tx, delivery):
        now = schedule.local_time(tx.now, reminder.time_zone)
        text = f"[Scheduled earlier, to be done now. It is {now}.]\n{words}"
        shown = None if room.is_private(bot) else name
        queue.add(
            tx,
            QueuedMessage(
                key, delivery, ItemKind.QUESTION, reminder.user, text, shown, delayed=True
            ),
        )
    queries.add_copy(tx, number, delivery)


def _post(
    tx: Tx, reminder: Reminder, room: Room, session: Session, message: MessageId, words: str
) -> None:
    """Post a reminder in the room, and add it to the history as a message from the bot."""
    person, sender = reminder.user, ""
    if reminder.recipient and room.membership(reminder.recipient) in PRESENT:
        person, sender = reminder.recipient, f", from {room.display_name(reminder.user)}"
    text = f"⏰ Reminder for {room.display_name(person)}{sender}: {words}"
    # After a backup is restored, the outbox may already have the event id of this message.
    entry = Entry(message, "assistant", text, event_id=outbox.event_of(tx, message))
    transcript.append(tx, session.key, [entry])
    metadata, mention = EventMetadata("answer", reply=message), {"user_ids": [person]}
    posting.post(
        tx, session, message, escape_markdown(text), metadata, extra={"m.mentions": mention}
    )
