"""Store documents that are too long for the model's context.

A session can read a document as long as its transcript holds the message that carried it. So a
thread can read its root, `!clear` puts a document out of reach, and `!undo` brings it back.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from cornbot.core.ids import EventId, Json, UserId
from cornbot.core.session_types import Entry, Session
from cornbot.db.interface import Tx, placeholders
from cornbot.feature import EraseMessages, EraseUser, Erasure, MessageRef, TurnContext

_MAX_LISTED = 10
_KEEP_UNREACHABLE_SECONDS = 7 * 86400


@dataclass(frozen=True, slots=True)
class Document:
    name: str
    text: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class Listing:
    event_id: EventId
    name: str
    chars: int


def store(tx: Tx, session: Session, entry: Entry, document: Document) -> None:
    """Keep the whole text of the attachment in `entry`."""
    tx.execute(
        "INSERT INTO documents VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        entry.event_id,
        session.room_id,
        entry.sender,
        document.name,
        len(document.text),
        tx.now,
        document.text,
    )


def prune(tx: Tx) -> None:
    """Delete documents that are over a week old, and whose message no transcript holds."""
    tx.execute(
        "DELETE FROM documents WHERE created_at < ?"
        " AND NOT EXISTS (SELECT 1 FROM messages m WHERE m.event_id = documents.event_id)",
        tx.now - _KEEP_UNREACHABLE_SECONDS,
    )
    tx.execute("DELETE FROM document_reads WHERE event_id NOT IN (SELECT event_id FROM documents)")


def export(tx: Tx, user: UserId) -> list[Json]:
    sql = "SELECT room_id, name, text FROM documents WHERE sender = ? ORDER BY created_at"
    return [{"room": room, "name": name, "text": text} for room, name, text in tx.all(sql, user)]


def move(tx: Tx, old: Session, new: Session) -> None:
    """Move a conversation's documents to the room that its room was upgraded to."""
    tx.execute(
        "UPDATE documents SET room_id = ? WHERE room_id = ?"
        " AND event_id IN (SELECT event_id FROM messages WHERE session_key IN (?, ?))",
        *(new.room_id, old.room_id, old.key, new.key),
    )


def erase(tx: Tx, what: Erasure) -> list[MessageRef]:
    """Delete documents, and return the answers that read from them."""
    values: Sequence[str]
    if isinstance(what, EraseMessages):
        values = what.ids
        condition = f"event_id IN ({placeholders(values)})"
    elif isinstance(what, EraseUser):
        condition, values = "sender = ?", [what.user]
    else:
        condition, values = "room_id = ?", [what.room_id]
    reads = f"document_reads WHERE event_id IN (SELECT event_id FROM documents WHERE {condition})"
    answers = set(tx.all(f"SELECT session_key, message_id FROM {reads}", *values))
    if ids := [message for _, message in answers]:
        # `!clear` or a room upgrade may have moved an answer to another session.
        sql = f"SELECT session_key, id FROM messages WHERE id IN ({placeholders(ids)})"
        answers.update(tx.all(sql, *ids))
    tx.execute(f"DELETE FROM {reads}", *values)
    tx.execute(f"DELETE FROM documents WHERE {condition}", *values)
    return [MessageRef(*row) for row in sorted(answers)]


def readable_documents(tx: Tx, turn: TurnContext) -> dict[str, Listing]:
    """Return the session's newest documents, newest first, each under a name of its own."""
    # The turn's own messages may not be in the transcript yet.
    inputs = [entry.id for entry in turn.inputs]
    rows = tx.all_as(
        Listing,
        "SELECT event_id, name, chars FROM documents d WHERE room_id = ?"
        f" AND (event_id IN ({placeholders(inputs)}) OR EXISTS"
        " (SELECT 1 FROM messages m WHERE m.session_key = ? AND m.id = d.event_id))"
        " ORDER BY created_at DESC LIMIT ?",
        *(turn.session.room_id, *inputs, turn.session.key, _MAX_LISTED),
    )
    named: dict[str, Listing] = {}
    for number, row in enumerate(rows, 1):
        named[f"{row.name} (earlier, {number})" if row.name in named else row.name] = row
    return named


def read_text(tx: Tx, turn: TurnContext, event: EventId) -> str | None:
    """Return a document's text, and record that this answer has read from it."""
    text: str | None = tx.value("SELECT text FROM documents WHERE event_id = ?", event)
    if text is not None:
        sql = "INSERT INTO document_reads VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        tx.execute(sql, event, turn.message_id, turn.session.key)
    return text
