"""Removing the notes, prompts and reminders that a redacted message gave."""

from cornbot.chat.hooks import Forgotten, Hooks
from cornbot.core.ids import EventId, MessageId, SessionKey
from cornbot.db import (
    erasures,
    outbox,
    queue,
    replies,
    runs,
    sessions,
    transcript,
    user_preferences,
)
from cornbot.db.database import Tx
from cornbot.features.reminders import queries
from cornbot.matrix.events import Redaction
from cornbot.matrix.inbox import IncomingEvent


def withdraw(tx: Tx, arrival: IncomingEvent) -> bool:
    """A redaction waits for its session's turn, and meanwhile a reminder could fall due."""
    if arrival.live and isinstance(arrival.event, Redaction):
        _end_effects(tx, arrival.event.target)
    return False


def _end_effects(tx: Tx, event: EventId) -> None:
    user_preferences.remove_note(tx, event)
    sessions.erase_system_prompt(tx, event)
    for number, _, _ in queries.asked_by(tx, event):
        queries.end(tx, number)


def forget(hooks: Hooks, tx: Tx, forgotten: Forgotten) -> None:
    copies: list[tuple[SessionKey, MessageId]] = []
    for event in forgotten.events:
        _end_effects(tx, event)
        for number, _, key in queries.asked_by(tx, event):
            for message in queries.take_copies(tx, number):
                if waiting := queue.find(tx, EventId(message)):
                    queue.remove(tx, [waiting])
                if shown := outbox.event_of(tx, message):
                    erasures.add(tx, [shown])
                    transcript.remove_quotes_of(tx, shown)
                    copies += [(at, root.id) for at, root in transcript.copies_of(tx, shown)]
                answers = replies.answers_for(tx, EventId(message))
                copies += [(key, message), *((each.session, each.id) for each in answers)]
    for key, message in copies:
        transcript.remove(tx, key, [message])
        runs.forget(tx, key, message)
    if copies:
        for forgetter in hooks.forgetters:
            forgetter(tx, Forgotten(forgotten.room_id, (), tuple(copies)))
