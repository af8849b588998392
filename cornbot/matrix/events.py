"""Room events as typed values. Raw events go no further than this."""

import re
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

from cornbot.core.ids import EventId, Json, RoomId, UserId
from cornbot.matrix.event_metadata import NOTICE, EventMetadata, read_metadata
from cornbot.matrix.json_access import section

ATTACHMENTS = ("m.image", "m.file", "m.audio", "m.video")
_FALLBACK = re.compile(r"> (?:\* )?<@[^\n]*\n(?:>[^\n]*\n)*\n?")
_PILL = re.compile(r"""href=["'](?:https://matrix\.to/#/(?:@|%40)|matrix:u/)([^"'?/]{1,765})""")


class Malformed(ValueError):
    pass


@dataclass(frozen=True, slots=True)
class Event:
    room: RoomId
    id: EventId
    sender: UserId
    timestamp: int
    age_s: float
    """As the server gave it, when it delivered the event."""
    content: Json
    metadata: EventMetadata | None


@dataclass(frozen=True, slots=True)
class RoomMessage(Event):
    msgtype: str
    text: str
    """Without a reply's quoted fallback."""
    mentions: frozenset[UserId]
    thread: EventId | None
    reply_to: EventId | None
    edit: EventId | None = None
    """The edit whose text this has."""


@dataclass(frozen=True, slots=True)
class Edit(Event):
    target: EventId
    new: RoomMessage


@dataclass(frozen=True, slots=True)
class Reaction(Event):
    target: EventId
    key: str
    """Without variation selectors and skin tones."""


@dataclass(frozen=True, slots=True)
class Redaction(Event):
    target: EventId


@dataclass(frozen=True, slots=True)
class VerificationRequest(Event):
    """Not a `RoomMessage`: its body is a fallback for old clients, which nobody typed."""

    to: UserId


@dataclass(frozen=True, slots=True)
class StateEvent(Event):
    type: str
    key: str
    previous: Json
    """The content that it replaces, where the server tells."""


@dataclass(frozen=True, slots=True)
class EncryptedEvent(Event):
    """Still encrypted. Its relation is readable all the same."""

    thread: EventId | None
    replaces: EventId | None


def parse(room: RoomId, raw: Json) -> Event:
    """A plain Event where the bot has no use for the type. Raises Malformed."""
    content, kind = raw.get("content"), _text(raw.get("type"))
    event_id, sender = _id(raw.get("event_id"), "$"), _id(raw.get("sender"), "@")
    if not (event_id and sender and kind and isinstance(content, dict)):
        raise Malformed("it lacks an id, a sender, a type or a content")
    stamp, age = _count(raw.get("origin_server_ts")), _count(section(raw, "unsigned").get("age"))
    base = (
        room,
        EventId(event_id),
        UserId(sender),
        stamp,
        age / 1000,
        content,
        read_metadata(content),
    )
    relation = section(content, "m.relates_to")
    if isinstance(raw.get("state_key"), str):
        return StateEvent(*base, kind, raw["state_key"], section(raw, "unsigned", "prev_content"))
    if kind == "m.room.redaction" and (
        target := _event(content.get("redacts", raw.get("redacts")))
    ):
        return Redaction(*base, target)
    if kind == "m.reaction" and (target := _related(relation, "m.annotation")):
        key = re.sub("[\ufe0e\ufe0f\U0001f3fb-\U0001f3ff]", "", _text(relation.get("key")))
        return Reaction(*base, target, key)
    # A redacted event's content is empty.
    if kind == "m.room.encrypted" and content:
        return EncryptedEvent(
            *base, _related(relation, "m.thread"), _related(relation, "m.replace")
        )
    if kind != "m.room.message" or not content:
        return Event(*base)
    if content.get("msgtype") == "m.key.verification.request":
        return VerificationRequest(*base, UserId(_text(content.get("to"))))
    if target := _related(relation, "m.replace"):
        new = _message(Event(*base), section(content, "m.new_content"), {})
        # Some clients repeat a reply's fallback in its edits, which do not say that they reply.
        return Edit(*base, target, replace(new, text=_without_fallback(new.text)))
    return _message(Event(*base), content, relation)


def with_edit(message: RoomMessage, edit: Edit) -> RoomMessage:
    """An edit counts only from the message's own sender, and never moves it."""
    if (edit.sender, edit.target) != (message.sender, message.id):
        return message
    new = edit.new
    return replace(
        message,
        text=new.text,
        edit=edit.id,
        msgtype=new.msgtype,
        mentions=new.mentions,
        content=new.content,
        metadata=edit.metadata or message.metadata,
    )


def bundled_edit(raw: Json) -> Json:
    return section(raw, "unsigned", "m.relations", "m.replace")


def _message(event: Event, content: Json, relation: Json) -> RoomMessage:
    msgtype, body = content.get("msgtype"), content.get("body")
    if not isinstance(msgtype, str) or not isinstance(body, str):
        raise Malformed("it is a message without a msgtype or a body")
    thread = _related(relation, "m.thread")
    pointer = _event(section(relation, "m.in_reply_to").get("event_id"))
    falls_back = bool(thread) and relation.get("is_falling_back") is True
    html = _text(content.get("formatted_body")).rpartition("</mx-reply>")[2]
    listed = section(content, "m.mentions").get("user_ids")
    mentions = [f"@{unquote(found)}" for found in _PILL.findall(html)]
    mentions += [each for each in listed if isinstance(each, str)] if type(listed) is list else []
    return RoomMessage(
        *(
            event.room,
            event.id,
            event.sender,
            event.timestamp,
            event.age_s,
            content,
            event.metadata,
        ),
        msgtype="m.notice" if content.get(NOTICE) is True else msgtype,
        text=_without_fallback(body) if pointer else body,
        mentions=frozenset(map(UserId, mentions)),
        thread=thread,
        reply_to=None if falls_back else pointer,
    )


def _without_fallback(body: str) -> str:
    quoted = _FALLBACK.match(body)
    return body[quoted.end() :] if quoted else body


def _related(relation: Json, kind: str) -> EventId | None:
    return _event(relation.get("event_id")) if relation.get("rel_type") == kind else None


def _event(value: Any) -> EventId | None:
    return EventId(found) if (found := _id(value, "$")) else None


def _id(value: Any, sigil: str) -> str | None:
    # Session keys rely on ids having no control characters.
    text = _text(value)
    return text if text.startswith(sigil) and len(text) <= 255 and text.isprintable() else None


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def _count(value: Any) -> int:
    return value if type(value) is int and 0 <= value < 2**53 else 0
