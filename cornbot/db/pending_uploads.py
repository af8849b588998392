"""Queries on files that wait to be uploaded and posted into a room.

A row stays after its upload, without the data, so that a repeated `add` posts nothing.
"""

from dataclasses import dataclass, field

from cornbot.core.ids import EventId, MessageId, RoomId, SessionKey
from cornbot.db.database import Tx

TOPIC = "posts"


@dataclass(frozen=True, slots=True)
class PendingUpload:
    """A file to post. `message_id` is the answer that it belongs to."""

    id: str
    session_key: SessionKey
    message_id: MessageId
    room_id: RoomId
    thread_root: EventId | None
    name: str
    data: bytes = field(repr=False)


def add(tx: Tx, upload: PendingUpload) -> None:
    """Queue a file, unless one with its id has been queued before."""
    tx.execute(
        "INSERT INTO posts VALUES (?, ?, ?, ?, ?, ?, ?, NULL, ?) ON CONFLICT DO NOTHING",
        upload.id,
        upload.session_key,
        upload.message_id,
        upload.room_id,
        upload.thread_root,
        upload.name,
        upload.data,
        tx.now,
    )
    tx.signal(TOPIC)


def waiting_rooms(tx: Tx) -> list[RoomId]:
    return [room for (room,) in tx.all("SELECT DISTINCT room_id FROM posts WHERE data IS NOT NULL")]


def oldest(tx: Tx, room: RoomId | None = None) -> PendingUpload | None:
    """Return the file that has waited longest, in one room or in any."""
    return tx.one_as(
        PendingUpload,
        "SELECT id, session_key, message_id, room_id, thread_root, name, data FROM posts"
        " WHERE data IS NOT NULL AND room_id = COALESCE(?, room_id) ORDER BY created_at LIMIT 1",
        room,
    )


def finish(tx: Tx, upload_id: str, error: str | None = None) -> bool:
    """Record the end of an upload. Return False if the file has been erased meanwhile."""
    tx.signal(TOPIC)
    return bool(
        tx.execute(
            "UPDATE posts SET data = NULL, error = ? WHERE id = ? AND data IS NOT NULL",
            error,
            upload_id,
        )
    )


def outcome(tx: Tx, upload_id: str) -> str | None:
    """Return None while the file waits, "" once it is uploaded, or why the upload failed."""
    row = tx.one("SELECT error FROM posts WHERE id = ? AND data IS NULL", upload_id)
    return (row[0] or "") if row else None
