"""Connect reminders to the core."""

from collections.abc import Sequence
from functools import partial

from cornbot.commands import Command
from cornbot.context import AppContext
from cornbot.core.ids import EventId, MessageId, RoomId
from cornbot.core.session import Session, session_key
from cornbot.core.supervisor import Job
from cornbot.core.turn import Tool
from cornbot.db import erasures, outbox, queue, replies, sessions, transcript
from cornbot.db.database import Tx
from cornbot.feature import EraseMessages, Erasure, Feature, MessageRef, TurnContext
from cornbot.features.reminders import queries
from cornbot.features.reminders.commands import COMMANDS
from cornbot.features.reminders.delivery import deliver_reminders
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
        queries.take_back(tx, answer)

    def on_event(self, tx: Tx, incoming: IncomingEvent) -> bool:
        # `erase` waits for the redaction's session, and meanwhile the reminder could fall due.
        if incoming.live and isinstance(incoming.event, Redaction):
            for number, _, _ in queries.asked_by(tx, incoming.event.target):
                queries.end(tx, number)
        return False

    def on_session_moved(self, tx: Tx, old: Session, new: Session) -> None:
        queries.follow(tx, old, new)

    def on_room_moved(self, tx: Tx, old: RoomId, new: RoomId) -> None:
        # Threads that were cleared, or too old to reopen, can still have reminders.
        if queries.in_room(tx, old):
            sessions.ensure(tx, session_key(new), new)
            queries.follow_room(tx, old, sessions.get(tx, session_key(new)))

    def erase(self, tx: Tx, what: Erasure) -> Sequence[MessageRef]:
        if not isinstance(what, EraseMessages):
            return ()
        return [copy for event in what.events for copy in _erase_asked_by(tx, event)]


def _erase_asked_by(tx: Tx, event: EventId) -> list[MessageRef]:
    """End the reminders that an event asked for, and return the messages that repeat their text."""
    copies: list[MessageRef] = []
    for number, _, key in queries.asked_by(tx, event):
        queries.end(tx, number)
        for message in queries.take_copies(tx, number):
            if waiting := queue.find(tx, EventId(message)):
                queue.remove(tx, [waiting])
            if posted := outbox.event_of(tx, message):
                erasures.add(tx, [posted])
                transcript.remove_quotes_of(tx, posted)
                copies += [MessageRef(at, root.id) for at, root in transcript.copies_of(tx, posted)]
            answers = replies.answers_for(tx, EventId(message))
            copies += [MessageRef(key, message), *(MessageRef(a.session, a.id) for a in answers)]
    return copies
