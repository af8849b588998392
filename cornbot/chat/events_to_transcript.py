"""A room's events, turned back into the transcript that they were."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from cornbot.chat.message_parsing import ParsedMessage
from cornbot.core.ids import EventId, MessageId, UserId, derived_id
from cornbot.core.session import Entry
from cornbot.matrix.events import Event, RoomMessage
from cornbot.matrix.render import restore

UNDO = "ai.cornball.undo"


@dataclass(frozen=True, slots=True)
class EventConverter:
    bot: UserId
    allowed: Callable[[UserId], bool]
    read: Callable[[RoomMessage], ParsedMessage]
    name: Callable[[UserId], str | None]

    def entry(self, event: Event) -> Entry | None:
        """None for whatever no model is given: notices, commands, strangers' words."""
        if not isinstance(event, RoomMessage) or event.msgtype == "m.notice":
            return None
        when = event.timestamp / 1000
        if event.sender == self.bot:
            if event.msgtype != "m.text" or (event.metadata and event.metadata.kind != "answer"):
                return None
            own_id = MessageId((event.metadata and event.metadata.reply) or event.id)
            return Entry(
                own_id, "assistant", restore(event.text), event_id=event.id, created_at=when
            )
        if not self.allowed(event.sender):
            return None
        said = self.read(event)
        if said.command or not said.text:
            return None
        name = self.name(event.sender)
        return Entry(
            MessageId(event.id), "user", said.text, event.sender, name, event.id, created_at=when
        )


@dataclass(slots=True)
class Clears:
    """Fed events newest first, it finds where the present conversation begins."""

    bot: UserId
    undone: set[str] = field(default_factory=set)
    commands: set[EventId] = field(default_factory=set)

    def begins_after(self, event: Event) -> bool:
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
    """The present conversation's events, oldest first, and whether a /clear began it."""
    clears, kept, confirmed_at = Clears(bot), list[Event](), None
    for event in newest_first:
        if clears.begins_after(event):
            confirmed_at = None
            break
        if clears.commands and confirmed_at is None:
            confirmed_at = len(kept)
        kept.append(event)
    # Where the command itself is gone, its confirmation marks the place.
    present = [event for event in kept[:confirmed_at] if event.id not in clears.undone]
    return present[::-1], bool(clears.commands)


def rebuild(events: Sequence[Event], converter: EventConverter) -> list[Entry]:
    """Each answer follows its question, and goes if that is gone or was answered anew."""
    turns: dict[str, list[Entry]] = {}
    answers: dict[str, Entry] = {}
    sent = {event.id for event in events}
    for event in events:
        entry = converter.entry(event)
        mark = event.metadata if event.sender == converter.bot else None
        if entry is None:
            continue
        if mark is None or not mark.inputs:
            turns[event.id] = [entry]
        elif mark.part:
            if first := answers.get(entry.id):
                answers[entry.id] = replace(first, text=f"{first.text}\n\n{entry.text}")
        else:
            asked = [each for each in mark.inputs if each in turns]
            # An answer given anew is named after its last input: an edit, which no history lists.
            anew = len(mark.inputs) > 1 and mark.reply == derived_id("msg", mark.inputs[-1])
            questions = mark.inputs[:-1] if anew else mark.inputs
            lost = [each for each in questions if each.startswith("$") and each not in sent]
            answers[entry.id] = entry
            if asked and not lost:
                turns[asked[-1]][1:] = [entry]
            elif not any(each.startswith("$") for each in mark.inputs):
                turns[event.id] = [entry]
    return [answers.get(entry.id, entry) for turn in turns.values() for entry in turn]
