"""Find the earlier attachments that a question may be about."""

from collections.abc import Sequence
from dataclasses import dataclass

from cornbot.chat.attachment_label_parsing import READ, UNREAD
from cornbot.core.ids import MessageId, SessionKey
from cornbot.core.session_types import Entry, Session, session_key
from cornbot.db import transcript
from cornbot.db.interface import Tx
from cornbot.db.queue import QueuedMessage

_MAX_PRECEDING_MESSAGES = 4


@dataclass(frozen=True, slots=True)
class Reference:
    """An earlier attachment that a question may be about."""

    entry: Entry
    is_explicit: bool
    """Whether the question replies to the attachment, or is in a thread that starts with it.

    False means that the attachment was only posted just before the question.
    """


def refers_to_attachments(session: Session, item: QueuedMessage, tx: Tx) -> bool:
    # A thread whose root is an attachment must be backfilled before the run starts. Other threads
    # are backfilled while the run is starting.
    if session.thread_root and not session.backfilled:
        copies = transcript.copies_of(tx, session.thread_root)
        if any(UNREAD.match(entry.text) or READ.match(entry.text) for _, entry in copies):
            return True
    return bool(find_references(session, item, tx))


def source_session(session: Session, item: QueuedMessage) -> SessionKey:
    """Return the key of the session in which the question was asked.

    For a question that opened a thread of its own, that is the room's main timeline.
    """
    assert session.room_id
    return session_key(session.room_id) if session.thread_root == item.event_id else session.key


def find_references(session: Session, item: QueuedMessage, tx: Tx) -> list[Reference]:
    """Return the attachments that the question may be about, and that the session has not read.

    The candidates are the message replied to, the thread's root, and the asker's last messages.
    """
    source = source_session(session, item)
    targets = filter(None, (item.reply_to, session.thread_root))
    explicit = (transcript.find(tx, source, MessageId(each)) for each in targets)
    found = {entry.id: Reference(entry, is_explicit=True) for entry in explicit if entry}
    preceding: Sequence[Entry | None]
    if source == session.key:
        preceding = transcript.last(tx, source, _MAX_PRECEDING_MESSAGES)
    else:
        preceding = [transcript.find(tx, source, MessageId(item.follows or ""))]
    for entry in reversed(preceding):
        if entry is None or entry.sender != item.sender:
            break
        found.setdefault(entry.id, Reference(entry, is_explicit=False))

    def is_missing(reference: Reference) -> bool:
        entry = reference.entry
        # A new thread also lacks an attachment that was read in the main timeline.
        needs_copy = reference.is_explicit and source != session.key and READ.match(entry.text)
        is_from_person = entry.role == "user" and entry.event_id
        return bool(is_from_person and (UNREAD.match(entry.text) or needs_copy))

    return list(filter(is_missing, found.values()))
