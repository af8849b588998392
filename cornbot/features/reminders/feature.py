"""Offer the reminder tools and commands, and start the job that delivers due reminders."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import partial

from cornbot.app_context import AppContext
from cornbot.command_types import Command
from cornbot.core.executor_types import Tool
from cornbot.core.ids import EventId, Json, MessageId, RoomId, UserId
from cornbot.core.session_types import Session, session_key
from cornbot.core.supervisor import Job
from cornbot.db import erased_events, outbox, queue, replies, sessions, transcript
from cornbot.db.interface import Tx
from cornbot.feature import (
    EraseMessages,
    EraseRoom,
    EraseUser,
    Erasure,
    Feature,
    MessageRef,
    TurnContext,
)
from cornbot.features.reminders import queries
from cornbot.features.reminders.commands import COMMANDS
from cornbot.features.reminders.delivery import deliver_reminders
from cornbot.features.reminders.queries import Origin
from cornbot.features.reminders.tools import ReminderTools
from cornbot.matrix.events import Redaction
from cornbot.matrix.inbox import IncomingEvent


class Reminders(Feature):
    """Tools that set reminders and scheduled prompts, and the job that delivers them."""

    def __init__(self, app: AppContext) -> None:
        self._app = app
        self._tools = ReminderTools(app.db, app.settings)

    def commands(self) -> Sequence[Command]:
        return COMMANDS

    def matrix_jobs(self) -> Sequence[Job]:
        app = self._app
        return [partial(deliver_reminders, app.settings, app.db, app.clock, app.bot)]

    async def tools(self, turn: TurnContext) -> Sequence[Tool]:
        return self._tools.for_turn(turn)

    def on_answer_discarded(self, tx: Tx, answer: MessageId) -> None:
        queries.end_set_by(tx, answer)

    def on_event(self, tx: Tx, incoming: IncomingEvent) -> bool:
        # End the reminder now. `erase` runs only when the redaction's session is free, and until
        # then the reminder could fall due.
        if incoming.live and isinstance(incoming.event, Redaction):
            for origin in queries.origins_of_event(tx, incoming.event.target):
                queries.end(tx, origin.number)
        return False

    def on_session_moved(self, tx: Tx, old: Session, new: Session) -> None:
        queries.move_session(tx, old, new)

    def on_room_moved(self, tx: Tx, old: RoomId, new: RoomId) -> None:
        # Threads that were cleared, or too old to reopen, can still have reminders.
        if queries.in_room(tx, old):
            sessions.ensure(tx, session_key(new), new)
            queries.move_room(tx, old, sessions.get(tx, session_key(new)))

    def erase(self, tx: Tx, what: Erasure) -> Sequence[MessageRef]:
        copies: list[MessageRef] = []
        match what:
            case EraseMessages():
                for event in what.events:
                    for origin in queries.origins_of_event(tx, event):
                        copies += _erase_reminder(tx, origin)
            case EraseUser():
                for origin in queries.origins_of_user(tx, what.user):
                    copies += _erase_reminder(tx, origin)
                queries.delete_of_user(tx, what.user)
            case EraseRoom():
                queries.delete_in_room(tx, what.room_id)
        return copies

    async def export(self, user: UserId) -> Mapping[str, Sequence[Json]]:
        reminders = await self._app.db.read(lambda tx: queries.of_user(tx, user))
        rows = [
            {
                "room": reminder.room_id,
                "text": reminder.text,
                "due": datetime.fromtimestamp(reminder.due, UTC).isoformat(timespec="seconds"),
                "cron": reminder.cron,
                "is_prompt": reminder.is_prompt,
            }
            for reminder in reminders
        ]
        return {"reminders": rows}


def _erase_reminder(tx: Tx, origin: Origin) -> list[MessageRef]:
    """End a reminder, and return the messages that repeat its text."""
    copies: list[MessageRef] = []
    queries.end(tx, origin.number)
    for message in queries.take_copies(tx, origin.number):
        if waiting := queue.find(tx, EventId(message)):
            queue.remove(tx, [waiting])
        if posted := outbox.event_of(tx, message):
            erased_events.add(tx, [posted])
            transcript.remove_quotes_of(tx, posted)
            copies += [MessageRef(at, root.id) for at, root in transcript.copies_of(tx, posted)]
        answers = replies.answers_for(tx, EventId(message))
        copies += [
            MessageRef(origin.session_key, message),
            *(MessageRef(a.session, a.id) for a in answers),
        ]
    return copies
