"""Delivering reminders when they are due."""

import logging

from cornbot.chat import posting
from cornbot.chat.reminders import schedule
from cornbot.config.access import may_chat
from cornbot.config.live import LiveSettings
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.ids import EventId, UserId, derived_id
from cornbot.matrix.mark import Mark
from cornbot.matrix.render import literal
from cornbot.matrix.rooms import PRESENT, Room
from cornbot.sessions.key import session_key
from cornbot.store import queue, reminders, replies, sessions
from cornbot.store.database import Database, Tx
from cornbot.store.queue import Item, Kind
from cornbot.store.reminders import Reminder

log = logging.getLogger(__name__)
# Waits run on the monotonic clock, which a suspended machine or a corrected time leaves behind.
_LONGEST_WAIT_S = 60
_LATE_S = 120


async def deliver_reminders(
    settings: LiveSettings, db: Database, clock: Clock, bot: UserId
) -> None:
    with db.signals.listen(reminders.TOPIC) as wake:
        while True:
            wake.clear()
            due = await db.read(reminders.next_due)
            wait = _LONGEST_WAIT_S if due is None else due - clock.now()
            if wait <= 0:
                await db.write(lambda tx: deliver_due(tx, settings.current, bot))
            await clock.wait(wake, min(max(wait, 0.05), _LONGEST_WAIT_S))


def deliver_due(tx: Tx, settings: Settings, bot: UserId) -> None:
    """Queueing a reminder and moving it on commit together. Missed repeats come as one."""
    for number, reminder in reminders.due_by(tx, tx.now).items():
        room, zone = Room(tx, reminder.room_id), reminder.time_zone
        # After an upgrade, its owner may not have followed yet.
        present = room.membership(reminder.user) in PRESENT and room.membership(bot) == "join"
        if not present or not may_chat(settings.access, reminder.user, room.id):
            log.warning(
                "Dropped reminder %d: %s cannot reach me in %s", number, reminder.user, room.id
            )
            reminders.end(tx, number)
            continue
        _deliver(tx, number, reminder, room, bot)
        following = schedule.next_repeat(reminder.cron, zone, tx.now) if reminder.cron else None
        reminders.move(tx, number, following, zone)


def _deliver(tx: Tx, number: int, reminder: Reminder, room: Room, bot: UserId) -> None:
    # The same in a restored backup, which can then tell that it was delivered.
    delivery = EventId(
        derived_id(reminders.DELIVERY, reminder.message_id, str(number), str(reminder.due))
    )
    key = session_key(room.id, reminder.thread_root)
    sessions.ensure(tx, key, room.id, reminder.thread_root)
    name = room.display_name(reminder.user)
    words = reminder.text
    if tx.now - reminder.due > _LATE_S:
        due = schedule.local_time(reminder.due, reminder.time_zone)
        words += f"\n\nThis is late: it was due on {due}."
    if not reminder.is_prompt:
        text = f"⏰ Reminder for {name}: {words}"
        # Phones stay silent for an m.notice, even one that mentions their owner.
        loud = {"msgtype": "m.text", "m.mentions": {"user_ids": [reminder.user]}}
        posting.post(tx, sessions.get(tx, key), delivery, literal(text), Mark(), extra=loud)
    elif not replies.given_to(tx, delivery):
        now = schedule.local_time(tx.now, reminder.time_zone)
        text = f"[Scheduled earlier, to be done now. It is {now}.]\n{words}"
        shown = None if room.is_private(bot) else name
        details = {"delayed": True}
        queue.add(tx, Item(key, delivery, Kind.QUESTION, reminder.user, text, shown, details))
    reminders.note_copy(tx, number, delivery)
