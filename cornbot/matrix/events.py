"""Parse the JSON of a room event into a typed value.

Anyone in a room can send any JSON, so every field is checked here. The rest of cornbot reads the
dataclasses that `parse` returns.
"""

import html
import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from urllib.parse import unquote

from cornbot.core.ids import EventId, Json, RoomId, UserId
from cornbot.core.json_access import list_at, section, text_at
from cornbot.matrix.event_metadata import NOTICE, EventMetadata, read_metadata

ATTACHMENTS = ("m.image", "m.file", "m.audio", "m.video")
"""The msgtypes that carry a file."""
GALLERIES = ("m.gallery", "dm.filament.gallery")
"""The msgtypes that carry several files, with `body` as their caption."""
_POLL = "org.matrix.msc3381.poll.start"
MESSAGE_TYPES = ("m.room.message", "m.sticker", "m.poll.start", _POLL)
"""The event types that are parsed as a `RoomMessage`."""
# Older clients begin a reply's body with a quotation: "> <@kim:example.org> Are you there?"
_REPLY_FALLBACK = re.compile(r"> (?:\* )?<@[^\n]*\n(?:>[^\n]*\n)*\n?")
# A pill is a link to a user, which clients show as a mention.
_PILL = re.compile(r"""href=["'](?:https://matrix\.to/#/(?:@|%40)|matrix:u/)([^"'?/]{1,765})""")
# Every repetition is bounded, so that no message takes long to scan.
_LINK = re.compile(
    r"""<a\s[^<>]{0,200}?(href=(["'])((?:(?!\2)[^<>]){1,4000})\2)[^<>]{0,200}>(.{0,1000}?)</a>""",
    re.DOTALL | re.IGNORECASE,
)
_EMOJI_MODIFIERS = re.compile("[\ufe0e\ufe0f\U0001f3fb-\U0001f3ff]")
_MAX_ID_LENGTH = 255


class Malformed(ValueError):
    """An event lacks a field that its type requires."""


@dataclass(frozen=True, slots=True)
class Event:
    """The fields of every event. Types that the bot does not use have no subclass."""

    room: RoomId
    id: EventId
    sender: UserId
    timestamp: int
    """In milliseconds since the epoch, on the clock of the sender's server."""
    age_s: float
    """How old the homeserver said the event was when it delivered it."""
    content: Json
    metadata: EventMetadata | None
    """The metadata that the bot attaches to its events. Anyone can forge it: check the sender."""


@dataclass(frozen=True, slots=True)
class Link:
    """A link in a message's HTML."""

    url: str
    label: str
    user: UserId | None
    """The user that it points at, if it is a pill."""

    @property
    def is_web(self) -> bool:
        is_http = self.url.startswith(("https://", "http://"))
        return is_http and not self.url.startswith("https://matrix.to/")


@dataclass(frozen=True, slots=True)
class RoomMessage(Event):
    """A message that is not an edit. A sticker counts as a picture, and a poll as a text."""

    msgtype: str
    text: str
    """The body, without the quotation that older clients put before a reply."""
    mentions: frozenset[UserId]
    thread: EventId | None
    """The root of the thread that the message is in."""
    reply_to: EventId | None
    """The event that the sender chose to reply to. A thread's automatic pointer does not count."""
    edit: EventId | None = None
    """The edit that `text` comes from, if one has been applied."""

    @property
    def links(self) -> list[Link]:
        """The links in the message's HTML, outside a reply's quotation."""
        links = []
        for href, _, url, label in _LINK.findall(_html_of(self.content)):
            pill = _PILL.match(href)
            words = html.unescape(re.sub("<[^<>]*>", "", label)).split()
            user = UserId(f"@{unquote(pill[1])}") if pill else None
            links.append(Link("".join(html.unescape(url).split()), " ".join(words), user))
        return links


@dataclass(frozen=True, slots=True)
class Edit(Event):
    """A request to replace the content of the message `target` with that of `new`."""

    target: EventId
    new: RoomMessage


@dataclass(frozen=True, slots=True)
class Reaction(Event):
    """An emoji, or any short text, put on the event `target`."""

    target: EventId
    key: str
    """The emoji, without variation selectors and skin tones."""


@dataclass(frozen=True, slots=True)
class Redaction(Event):
    """The deletion of the event `target`."""

    target: EventId


@dataclass(frozen=True, slots=True)
class VerificationRequest(Event):
    """A request to verify devices.

    It is not a `RoomMessage`, because its body is a fallback for old clients that nobody typed.
    """

    to: UserId


@dataclass(frozen=True, slots=True)
class StateEvent(Event):
    """A change to the room's state, such as a membership or the room's name."""

    type: str
    key: str
    previous: Json
    """The content that it replaces. Empty if the server did not include it."""


@dataclass(frozen=True, slots=True)
class EncryptedEvent(Event):
    """An event that has not been decrypted. Its relation is sent in the clear."""

    thread: EventId | None
    replaces: EventId | None


class _CommonFields(NamedTuple):
    """The fields of `Event`, in order, to be passed to any of its subclasses."""

    room: RoomId
    id: EventId
    sender: UserId
    timestamp: int
    age_s: float
    content: Json
    metadata: EventMetadata | None


def parse(room: RoomId, raw: Json) -> Event:
    """Return the subclass of `Event` that fits, or else a plain `Event`. Raises Malformed."""
    common = _common_fields(room, raw)
    kind, content = raw["type"], common.content
    relation = section(content, "m.relates_to")
    if isinstance(raw.get("state_key"), str):
        previous = section(raw, "unsigned", "prev_content")
        return StateEvent(*common, kind, raw["state_key"], previous)
    # Room version 11 moved `redacts` into the content.
    redacts = _event_id(content.get("redacts", raw.get("redacts")))
    if kind == "m.room.redaction" and redacts:
        return Redaction(*common, redacts)
    if kind == "m.reaction" and (target := _related_event(relation, "m.annotation")):
        return Reaction(*common, target, _EMOJI_MODIFIERS.sub("", text_at(relation, "key")))
    # A redacted event's content is empty.
    if kind == "m.room.encrypted" and content:
        thread = _related_event(relation, "m.thread")
        return EncryptedEvent(*common, thread, _related_event(relation, "m.replace"))
    if kind not in MESSAGE_TYPES or not content:
        return Event(*common)
    if content.get("msgtype") == "m.key.verification.request":
        return VerificationRequest(*common, UserId(text_at(content, "to")))
    if target := _related_event(relation, "m.replace"):
        new_content = _as_message_content(kind, section(content, "m.new_content"))
        new = _parse_message(common._replace(content=new_content), {})
        # Some clients repeat a reply's quotation in its edits, which have no reply relation.
        return Edit(*common, target, replace(new, text=_strip_reply_fallback(new.text)))
    return _parse_message(common._replace(content=_as_message_content(kind, content)), relation)


def with_edit(message: RoomMessage, edit: Edit) -> RoomMessage:
    """Return the message as edited. An edit by someone else is ignored.

    The message keeps its thread and its reply relation, as the Matrix specification requires.
    """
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
    """Return the newest edit that the server sent along with an event, or an empty dict."""
    return section(raw, "unsigned", "m.relations", "m.replace")


def _common_fields(room: RoomId, raw: Json) -> _CommonFields:
    event_id, sender = _event_id(raw.get("event_id")), _valid_id(raw.get("sender"), "@")
    content = raw.get("content")
    if not (event_id and sender and text_at(raw, "type") and isinstance(content, dict)):
        raise Malformed("it lacks an id, a sender, a type or a content")
    return _CommonFields(
        room=room,
        id=event_id,
        sender=UserId(sender),
        timestamp=_milliseconds(raw.get("origin_server_ts")),
        age_s=_milliseconds(section(raw, "unsigned").get("age")) / 1000,
        content=content,
        metadata=read_metadata(content),
    )


def _as_message_content(kind: str, content: Json) -> Json:
    """Give a sticker or a poll the `msgtype` and `body` that an `m.room.message` has."""
    if kind == "m.room.message":
        return content
    if kind == "m.sticker":
        return {**content, "msgtype": "m.image", "body": text_at(content, "body") or "sticker"}
    poll = section(content, _POLL) or section(content, "m.poll")
    options = [f"- {_poll_text(each)}" for each in list_at(poll, "answers") if type(each) is dict]
    body = "\n".join([f"[poll] {_poll_text(section(poll, 'question'))}", *options])
    return {**content, "msgtype": "m.text", "body": body}


def _poll_text(block: Json) -> str:
    """Return a poll's question or option. The stable form lists it in several formats."""
    forms = [each for each in list_at(block, "m.text") if type(each) is dict]
    plain = [each for each in forms if each.get("mimetype", "text/plain") == "text/plain"]
    return text_at(plain[0], "body") if plain else text_at(block, "org.matrix.msc1767.text")


def _parse_message(common: _CommonFields, relation: Json) -> RoomMessage:
    content = common.content
    msgtype, body = content.get("msgtype"), content.get("body")
    if not isinstance(msgtype, str) or not isinstance(body, str):
        raise Malformed("it is a message without a msgtype or a body")
    thread = _related_event(relation, "m.thread")
    in_reply_to = _event_id(section(relation, "m.in_reply_to").get("event_id"))
    is_thread_fallback = bool(thread) and relation.get("is_falling_back") is True
    return RoomMessage(
        *common,
        msgtype="m.notice" if content.get(NOTICE) is True else msgtype,
        text=_strip_reply_fallback(body) if in_reply_to else body,
        mentions=_mentions(content),
        thread=thread,
        reply_to=None if is_thread_fallback else in_reply_to,
    )


def _mentions(content: Json) -> frozenset[UserId]:
    """Return the users in `m.mentions`. Pills count only from clients that do not send that.

    A forwarded or quoted message keeps its pills, and its empty `m.mentions` says to ignore them.
    """
    if isinstance(content.get("m.mentions"), dict):
        listed = list_at(content, "m.mentions", "user_ids")
        return frozenset(UserId(user) for user in listed if isinstance(user, str))
    return frozenset(UserId(f"@{unquote(found)}") for found in _PILL.findall(_html_of(content)))


def _html_of(content: Json) -> str:
    return text_at(content, "formatted_body").rpartition("</mx-reply>")[2]


def _strip_reply_fallback(body: str) -> str:
    quotation = _REPLY_FALLBACK.match(body)
    return body[quotation.end() :] if quotation else body


def _related_event(relation: Json, rel_type: str) -> EventId | None:
    return _event_id(relation.get("event_id")) if relation.get("rel_type") == rel_type else None


def _event_id(value: Any) -> EventId | None:
    return EventId(value) if _valid_id(value, "$") else None


def _valid_id(value: Any, sigil: str) -> str | None:
    if not isinstance(value, str) or not value.startswith(sigil):
        return None
    # Session keys rely on ids having no control characters.
    return value if len(value) <= _MAX_ID_LENGTH and value.isprintable() else None


def _milliseconds(value: Any) -> int:
    return value if type(value) is int and 0 <= value < 2**53 else 0
