"""Queries on files that wait to be uploaded and posted into a room.

A row stays after its upload, without the data, so that a repeated `add` posts nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from cornbot.core.clock import Clock
from cornbot.core.ids import EventId, Json, MessageId, RoomId, SessionKey
from cornbot.db.interface import Database, Tx, placeholders, to_json

TOPIC = "posts"
_POLL_SECONDS = 5
_COLUMNS = (
    "id, session_key, message_id, room_id, thread_root, name, data, extra_content, answers_event"
)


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
    extra_content: Json = field(default_factory=dict)
    """Fields that are added to the event's content, or replace those guessed from the name."""
    answers_event: EventId | None = None
    """The command that this file answers, so that it is not run again after a backup restore."""


def add(tx: Tx, upload: PendingUpload) -> None:
    """Queue a file, unless one with its id has been queued before."""
    tx.execute(
        f"INSERT INTO posts ({_COLUMNS}, created_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        " ON CONFLICT DO NOTHING",
        upload.id,
        upload.session_key,
        upload.message_id,
        upload.room_id,
        upload.thread_root,
        upload.name,
        upload.data,
        to_json(upload.extra_content),
        upload.answers_event,
        tx.now,
    )
    tx.signal(TOPIC)


def exists(tx: Tx, upload_id: str) -> bool:
    """Whether a file with this id waits, or has been dealt with."""
    return tx.one("SELECT 1 FROM posts WHERE id = ?", upload_id) is not None


def waiting_rooms(tx: Tx) -> list[RoomId]:
    return [room for (room,) in tx.all("SELECT DISTINCT room_id FROM posts WHERE data IS NOT NULL")]


def oldest(tx: Tx, room: RoomId | None = None) -> PendingUpload | None:
    """Return the file that has waited longest, in one room or in any."""
    return tx.one_as(
        PendingUpload,
        f"SELECT {_COLUMNS} FROM posts"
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


async def wait_for_failure(db: Database, clock: Clock, upload_id: str) -> str | None:
    """Wait for an upload to end. Return why it failed, or None if it succeeded or was erased."""
    with db.signals.listen(TOPIC) as changed:
        while True:
            changed.clear()
            result = await db.read(
                lambda tx: outcome(tx, upload_id) if exists(tx, upload_id) else ""
            )
            if result is not None:
                return result or None
            await clock.wait(changed, _POLL_SECONDS)


def remove_for_messages(tx: Tx, messages: Sequence[str]) -> None:
    """Delete the files of these answers or commands, so that none is posted any more."""
    if tx.execute(f"DELETE FROM posts WHERE message_id IN ({placeholders(messages)})", *messages):
        tx.signal(TOPIC)


def remove_in_room(tx: Tx, room: RoomId) -> None:
    if tx.execute("DELETE FROM posts WHERE room_id = ?", room):
        tx.signal(TOPIC)
