"""The content that an outgoing event has on the wire."""

from cornbot.core.ids import EventId, Json
from cornbot.db.outbox import Outgoing
from cornbot.matrix import event_metadata

_FALLBACK_CHARS = 1000


def in_thread(root: EventId, latest: EventId | None) -> Json:
    """The reply pointer is for clients that know no threads."""
    pointer = {"event_id": latest or root}
    return {
        "rel_type": "m.thread",
        "event_id": root,
        "is_falling_back": True,
        "m.in_reply_to": pointer,
    }


def metadata_of(event: Outgoing) -> Json:
    given = (
        event.content.get(event_metadata.KEY)
        or event_metadata.EventMetadata(final=not event.draft).as_json()
    )
    slot = {"slot": event.slot} if event.slot not in (None, event.txn_id) else {}
    return {event_metadata.KEY: {**given, "txn": event.txn_id, **slot}}


def for_bridge(content: Json) -> Json:
    """Bridges drop notices by default, so people on the other network would see nothing."""
    if content.get("msgtype") != "m.notice":
        return content
    return {**content, "msgtype": "m.text", event_metadata.NOTICE: True}


def content_of(
    event: Outgoing, edits: EventId | None, *, related: bool = True, bridged: bool = False
) -> Json:
    content = {**event.content, **metadata_of(event)}
    if bridged:
        content = for_bridge(content)
    if edits or not related:
        content.pop("m.relates_to", None)
    if not edits:
        return content
    # The whole text twice over would halve what one event can hold.
    body = str(content.get("body", ""))
    return {
        "msgtype": content.get("msgtype"),
        "body": f"* {body[:_FALLBACK_CHARS]}{'…' * (len(body) > _FALLBACK_CHARS)}",
        "m.mentions": {},
        "m.new_content": content,
        "m.relates_to": {"rel_type": "m.replace", "event_id": edits},
        **metadata_of(event),
    }
