"""Build the content that is sent for a queued event: its relation, metadata and edit form."""

from cornbot.core.ids import EventId, Json
from cornbot.db.outbox import Outgoing
from cornbot.matrix import event_metadata

_FALLBACK_CHARS = 1000


def in_thread(root: EventId, latest: EventId | None) -> Json:
    """Return a thread relation. Clients without threads show it as a reply to `latest`."""
    pointer = {"event_id": latest or root}
    return {
        "rel_type": "m.thread",
        "event_id": root,
        "is_falling_back": True,
        "m.in_reply_to": pointer,
    }


def metadata_of(event: Outgoing) -> Json:
    """Return the content field with the event's metadata, completed by its txn id and slot."""
    given = (
        event.content.get(event_metadata.KEY)
        or event_metadata.EventMetadata(final=not event.draft).as_json()
    )
    slot = {"slot": event.slot} if event.slot not in (None, event.txn_id) else {}
    return {event_metadata.KEY: {**given, "txn": event.txn_id, **slot}}


def for_bridge(content: Json) -> Json:
    """Turn a notice into an `m.text`, because bridges drop notices by default."""
    if content.get("msgtype") != "m.notice":
        return content
    return {**content, "msgtype": "m.text", event_metadata.NOTICE: True}


def content_of(
    event: Outgoing, edits: EventId | None, *, related: bool = True, bridged: bool = False
) -> Json:
    """Return the content to send, as an edit of the message `edits` if that is given."""
    content = {**event.content, **metadata_of(event)}
    if bridged:
        content = for_bridge(content)
    if edits or not related:
        content.pop("m.relates_to", None)
    if not edits:
        return content
    # The fallback body is cut short, since repeating all of it would halve what an event holds.
    body = str(content.get("body", ""))
    return {
        "msgtype": content.get("msgtype"),
        "body": f"* {body[:_FALLBACK_CHARS]}{'…' * (len(body) > _FALLBACK_CHARS)}",
        "m.mentions": {},
        "m.new_content": content,
        "m.relates_to": {"rel_type": "m.replace", "event_id": edits},
        **metadata_of(event),
    }
