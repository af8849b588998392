"""Files that wait to be posted into a thread."""

from dataclasses import dataclass, field

from cornbot.core.ids import EventId, MessageId, RoomId, SessionKey
from cornbot.db.database import Tx

TOPIC = "posts"


@dataclass(frozen=True, slots=True)
class PendingUpload:
    id: str
    session_key: SessionKey
    message_id: MessageId
    room_id: RoomId
    thread_root: EventId | None
    name: str
    data: bytes = field(repr=False)


def add(tx: Tx, post: PendingUpload) -> None:
    tx.execute(
        "INSERT INTO posts VALUES (?, ?, ?, ?, ?, ?, ?, NULL, ?) ON CONFLICT DO NOTHING",
        post.id,
        post.session_key,
        post.message_id,
        post.room_id,
        post.thread_root,
        post.name,
        post.data,
        tx.now,
    )
    tx.signal(TOPIC)


def waiting_rooms(tx: Tx) -> list[RoomId]:
    return [room for (room,) in tx.all("SELECT DISTINCT room_id FROM posts WHERE data IS NOT NULL")]


def oldest(tx: Tx, room: RoomId | None = None) -> PendingUpload | None:
    row = tx.one(
        "SELECT id, session_key, message_id, room_id, thread_root, name, data FROM posts"
        " WHERE data IS NOT NULL AND room_id = COALESCE(?, room_id) ORDER BY created_at LIMIT 1",
        room,
    )
    return PendingUpload(*row) if row else None


def finish(tx: Tx, post_id: str, error: str | None = None) -> bool:
    """Returns False if the post is no longer wanted."""
    tx.signal(TOPIC)
    return bool(
        tx.execute(
            "UPDATE posts SET data = NULL, error = ? WHERE id = ? AND data IS NOT NULL",
            error,
            post_id,
        )
    )


def outcome(tx: Tx, post_id: str) -> str | None:
    """None while the post waits, then its error, which is empty if all went well."""
    row = tx.one("SELECT error FROM posts WHERE id = ? AND data IS NULL", post_id)
    return (row[0] or "") if row else None
