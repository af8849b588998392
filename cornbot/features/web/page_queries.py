"""Queries on the pages that were read for the links in a question."""

from dataclasses import dataclass

from cornbot.core.ids import MessageId, RoomId, SessionKey, UserId
from cornbot.db.interface import Tx


@dataclass(frozen=True, slots=True)
class StoredPage:
    session_key: SessionKey
    question_id: MessageId
    link_message_id: MessageId
    url: str
    room_id: RoomId
    user_id: UserId
    text: str


def add(tx: Tx, page: StoredPage) -> None:
    tx.execute(
        "INSERT INTO web_pages VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        page.session_key,
        page.question_id,
        page.link_message_id,
        page.url,
        page.room_id,
        page.user_id,
        page.text,
        tx.now,
    )


def text_of(tx: Tx, key: SessionKey, question: MessageId, url: str) -> str | None:
    sql = "SELECT text FROM web_pages WHERE session_key = ? AND question_id = ? AND url = ?"
    text: str | None = tx.value(sql, key, question, url)
    return text


def urls_of(tx: Tx, user: UserId) -> list[str]:
    sql = "SELECT url FROM web_pages WHERE user_id = ? ORDER BY read_at"
    return [url for (url,) in tx.all(sql, user)]


def delete_for_message(tx: Tx, room: RoomId, message: str) -> None:
    sql = "DELETE FROM web_pages WHERE room_id = ? AND (question_id = ? OR link_message_id = ?)"
    tx.execute(sql, room, message, message)


def delete_for_session(tx: Tx, key: SessionKey) -> None:
    tx.execute("DELETE FROM web_pages WHERE session_key = ?", key)


def delete_for_user(tx: Tx, user: UserId) -> None:
    tx.execute("DELETE FROM web_pages WHERE user_id = ?", user)


def delete_for_room(tx: Tx, room: RoomId) -> None:
    tx.execute("DELETE FROM web_pages WHERE room_id = ?", room)


def delete_older_than(tx: Tx, seconds: float) -> None:
    tx.execute("DELETE FROM web_pages WHERE read_at < ?", tx.now - seconds)
