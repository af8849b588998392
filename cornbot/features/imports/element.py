"""Parse what Element's "Export chat" writes in its JSON format: the decrypted events of one room.

Each thread becomes a conversation. The main timeline is split wherever it paused for six hours.
"""

from contextlib import suppress

from cornbot.core.ids import EventId, Json, RoomId, UserId
from cornbot.core.json_access import list_at, section, text_at
from cornbot.features.imports.conversation import Conversation, Message, attachment, read_time
from cornbot.matrix import events
from cornbot.matrix.events import Edit, Redaction, RoomMessage, StateEvent

SOURCE = "Element"

_PAUSE_MS = 6 * 3600 * 1000
# Element puts its own error text in place of a message that it could not decrypt.
_UNDECRYPTED = "m.bad.encrypted"
_ANY_ROOM = RoomId("")


def is_export(raw: Json) -> bool:
    return isinstance(raw.get("messages"), list) and ("room_name" in raw or "exported_by" in raw)


def parse(raw: Json, bot: UserId) -> list[Conversation]:
    """Return the export's conversations. Messages from `bot` are the assistant's."""
    parsed, unreadable = _parse_events(list_at(raw, "messages"))
    names = {
        event.key: name
        for event in parsed
        if isinstance(event, StateEvent) and event.type == "m.room.member"
        if (name := text_at(event.content, "displayname"))
    }
    title = text_at(raw, "room_name")
    found = [
        Conversation(SOURCE, "", title, None, [_to_message(each, names, bot) for each in group])
        for group in _split(_final_messages(parsed, bot))
    ]
    return [*found, Conversation(SOURCE, "", title, None, [], unreadable)] if unreadable else found


def _parse_events(listed: list[object]) -> tuple[list[events.Event], int]:
    """Return the events in order of time, and the number that cannot be read."""
    parsed, unreadable = [], 0
    for raw in map(section, listed):
        try:
            event = events.parse(_ANY_ROOM, raw)
        except events.Malformed:
            unreadable += 1
            continue
        if isinstance(event, events.EncryptedEvent) or event.content.get("msgtype") == _UNDECRYPTED:
            unreadable += 1
            continue
        parsed.append(event)
        # The server's copy of an edit may be encrypted, or may be only a summary.
        with suppress(events.Malformed):
            if isinstance(edit := events.parse(_ANY_ROOM, events.bundled_edit(raw)), Edit):
                parsed.append(edit)
    return sorted(parsed, key=lambda event: event.timestamp), unreadable


def _final_messages(parsed: list[events.Event], bot: UserId) -> list[RoomMessage]:
    """Apply edits and redactions, and drop the bot's status notices."""
    redacted = {event.target for event in parsed if isinstance(event, Redaction)}
    kept = [event for event in parsed if event.id not in redacted]
    messages = {event.id: event for event in kept if isinstance(event, RoomMessage)}
    for event in kept:
        if isinstance(event, Edit) and event.target in messages:
            messages[event.target] = events.with_edit(messages[event.target], event)
    return [
        message
        for message in messages.values()
        if message.text.strip() and (message.sender, message.msgtype) != (bot, "m.notice")
    ]


def _split(messages: list[RoomMessage]) -> list[list[RoomMessage]]:
    threads: dict[EventId, list[RoomMessage]] = {m.thread: [] for m in messages if m.thread}
    timeline: list[list[RoomMessage]] = []
    for message in messages:
        if (root := message.thread or message.id) in threads:
            threads[root].append(message)
        elif timeline and message.timestamp - timeline[-1][-1].timestamp < _PAUSE_MS:
            timeline[-1].append(message)
        else:
            timeline.append([message])
    return [*timeline, *threads.values()]


def _to_message(message: RoomMessage, names: dict[str, str], bot: UserId) -> Message:
    text = message.text
    if message.msgtype in events.ATTACHMENTS:
        # With a `filename`, a body that differs from it is a caption.
        name = text_at(message.content, "filename") or text
        text = attachment(name, "" if name == text else text)
    return Message(
        message.id,
        text,
        read_time(message.timestamp / 1000),
        is_assistant=message.sender == bot,
        name=names.get(message.sender, message.sender),
        sender=message.sender,
        event_id=message.id,
    )
