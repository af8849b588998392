"""Rebuild a transcript from a room's events. Nothing here does I/O.

The bot's events carry metadata that names the messages they answer. That is enough to put each
answer after its question, to join the parts of a long answer, and to honour `!clear` and `!undo`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from cornbot.chat.message_parsing import ParsedMessage
from cornbot.core.ids import EventId, MessageId, UserId, derived_id, is_matrix_event
from cornbot.core.session_types import Entry
from cornbot.matrix.events import EncryptedEvent, Event, RoomMessage
from cornbot.matrix.render import unhide_room_ping

UNDO = "ai.cornball.undo"


def thread_of(event: RoomMessage | EncryptedEvent, bot: UserId) -> EventId | None:
    """Return the root of the thread that a message belongs to, for the router and the backfill."""
    # If the server refuses a thread, the bot's reply lands in the main timeline.
    if not event.thread and event.metadata and event.sender == bot:
        return event.metadata.thread
    return event.thread


@dataclass(frozen=True, slots=True)
class EventConverter:
    """Converts the events of one room into transcript entries."""

    bot: UserId
    is_allowed: Callable[[UserId], bool]
    parse: Callable[[RoomMessage], ParsedMessage]
    sender_name: Callable[[UserId], str | None]
    is_forgotten: Callable[[Event], bool] = lambda _: False

    def entry(self, event: Event) -> Entry | None:
        """Convert an event to an entry, or return None if the model should not see the event.

        The model does not see notices, commands, or messages from people who may not use the bot.
        """
        if not isinstance(event, RoomMessage) or event.msgtype == "m.notice":
            return None
        if self.is_forgotten(event):
            return None
        when = event.timestamp / 1000
        if event.sender == self.bot:
            if event.msgtype != "m.text" or (event.metadata and event.metadata.kind != "answer"):
                return None
            own_id = MessageId((event.metadata and event.metadata.reply) or event.id)
            return Entry(
                own_id,
                "assistant",
                unhide_room_ping(event.text),
                event_id=event.id,
                created_at=when,
            )
        if not self.is_allowed(event.sender):
            return None
        parsed = self.parse(event)
        if not parsed.is_for_model:
            return None
        sender_name = self.sender_name(event.sender)
        return Entry(
            MessageId(event.id),
            "user",
            parsed.text,
            event.sender,
            sender_name,
            event.id,
            created_at=when,
        )


@dataclass(slots=True)
class Clears:
    """Finds the last `!clear` that was not undone. Pass it a session's events, newest first."""

    bot: UserId
    undone: set[str] = field(default_factory=set)
    commands: set[EventId] = field(default_factory=set)

    def begins_after(self, event: Event) -> bool:
        """Whether this event is the `!clear` after which the current conversation begins.

        Each call also records the bot's confirmations of `!clear` and `!undo`, for later calls.
        """
        if event.id in self.commands:
            return True
        if event.sender == self.bot:
            if isinstance(undo := event.content.get(UNDO), dict):
                named = undo.get("events") if isinstance(undo.get("events"), list) else []
                self.undone.update(str(each) for each in (undo.get("clear"), *(named or ())))
            if event.metadata and event.metadata.kind == "clear":
                self.commands.update(set(event.metadata.inputs) - self.undone)
        return False


def since_clear(newest_first: Iterable[Event], bot: UserId) -> tuple[list[Event], bool]:
    """Return the events after the last `!clear`, oldest first, and whether there was one."""
    clears, kept, confirmed_at = Clears(bot), list[Event](), None
    for event in newest_first:
        if clears.begins_after(event):
            confirmed_at = None
            break
        if clears.commands and confirmed_at is None:
            confirmed_at = len(kept)
        kept.append(event)
    # If the command was redacted, the conversation begins at the bot's confirmation.
    current = [event for event in kept[:confirmed_at] if event.id not in clears.undone]
    return current[::-1], bool(clears.commands)


def rebuild(events: Sequence[Event], converter: EventConverter) -> list[Entry]:
    """Return the transcript for events that are given oldest first.

    Each answer is put right after its question. An answer is left out if one of its questions has
    been deleted, or if a later answer to the same question replaced it.
    """
    turns: dict[str, list[Entry]] = {}
    answers: dict[str, Entry] = {}
    sent = {event.id for event in events}
    for event in events:
        entry = converter.entry(event)
        metadata = event.metadata if event.sender == converter.bot else None
        if entry is None:
            continue
        if metadata is None or not metadata.inputs:
            turns[event.id] = [entry]
        elif metadata.part:
            if first := answers.get(entry.id):
                answers[entry.id] = replace(first, text=f"{first.text}\n\n{entry.text}")
        else:
            asked = [each for each in metadata.inputs if each in turns]
            # The id of a retried answer is derived from its last input, which caused the retry.
            # That input may be an edit, and `events` does not contain edits.
            is_retry = len(metadata.inputs) > 1 and metadata.reply == derived_id(
                "msg", metadata.inputs[-1]
            )
            questions = metadata.inputs[:-1] if is_retry else metadata.inputs
            lost = [each for each in questions if is_matrix_event(each) and each not in sent]
            answers[entry.id] = entry
            if asked and not lost:
                turns[asked[-1]][1:] = [entry]
            elif not any(is_matrix_event(each) for each in metadata.inputs):
                turns[event.id] = [entry]
    return [answers.get(entry.id, entry) for turn in turns.values() for entry in turn]
