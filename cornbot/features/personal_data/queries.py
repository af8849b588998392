"""Find and delete what the core's tables hold about a person or a room."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from cornbot.core.ids import EventId, Json, MessageId, RoomId, SessionKey, UserId
from cornbot.db import outbox, queue, runs, sessions, transcript
from cornbot.db.interface import Tx, to_json
from cornbot.db.queue import ItemKind, QueueItem
from cornbot.feature import MessageRef

# A room's session keys are its id, alone or followed by a carriage return and more.
_IN_ROOM = "session_key >= ? AND session_key < ?"


@dataclass(frozen=True, slots=True)
class StoredMessage:
    session: SessionKey
    id: MessageId
    event_id: EventId | None

    @property
    def ref(self) -> MessageRef:
        return MessageRef(self.session, self.id)


def _key_range(room: RoomId) -> tuple[str, str]:
    return room, f"{room}\x0e"


def is_known_room(tx: Tx, room: RoomId) -> bool:
    sql = "SELECT 1 FROM rooms WHERE room_id = ? UNION SELECT 1 FROM sessions WHERE room_id = ?"
    return tx.one(sql, room, room) is not None


def _messages(tx: Tx, condition: str, *params: object) -> list[StoredMessage]:
    sql = f"SELECT session_key AS session, id, event_id FROM messages WHERE {condition}"
    return tx.all_as(StoredMessage, f"{sql} ORDER BY session_key", *params)


def messages_of_user(tx: Tx, user: UserId) -> list[StoredMessage]:
    return _messages(tx, "sender = ?", user)


def messages_in_room(tx: Tx, room: RoomId) -> list[StoredMessage]:
    return _messages(tx, _IN_ROOM, *_key_range(room))


def messages_before(tx: Tx, cutoff: float) -> list[StoredMessage]:
    """Return the messages from before `cutoff`, except in sessions where a turn is running."""
    busy = "SELECT key FROM sessions WHERE active_run IS NOT NULL"
    return _messages(tx, f"created_at < ? AND session_key NOT IN ({busy})", cutoff)


def answers_of_runs_by(tx: Tx, user: UserId) -> list[StoredMessage]:
    """Return the answers to the user's questions, even if the question is no longer stored."""
    sql = "SELECT DISTINCT session_key AS session, message_id AS id, NULL AS event_id FROM runs"
    return tx.all_as(StoredMessage, f"{sql} WHERE user_id = ? ORDER BY session_key", user)


def _queued(tx: Tx, condition: str, *params: object) -> list[QueueItem]:
    """Return the matching queue items, except redactions, which hold no text and must still run."""
    sql = f"SELECT event_id FROM queue WHERE kind <> ? AND {condition} ORDER BY seq"
    rows = tx.all(sql, ItemKind.REDACTION, *params)
    return [item for (event,) in rows if (item := queue.find(tx, event))]


def queued_by_user(tx: Tx, user: UserId) -> list[QueueItem]:
    return _queued(tx, "sender = ?", user)


def queued_in_room(tx: Tx, room: RoomId) -> list[QueueItem]:
    return _queued(tx, _IN_ROOM, *_key_range(room))


def delete_unposted(tx: Tx, answer: MessageRef) -> None:
    """Delete an answer's files, and the parts of its text that have not been sent."""
    tx.execute("DELETE FROM posts WHERE session_key = ? AND message_id = ?", *answer)
    _drop_unsent(tx, "answer_id = ?", answer.message)


def _drop_unsent(tx: Tx, condition: str, value: str) -> None:
    sql = "UPDATE outbox SET content = NULL, markdown = NULL WHERE content IS NOT NULL"
    for (txn_id,) in tx.all(f"{sql} AND {condition} RETURNING txn_id", value):
        tx.signal(outbox.sent_topic(txn_id))


def delete_prompts_set_by(tx: Tx, user: UserId) -> None:
    for (key,) in tx.all("SELECT key FROM sessions WHERE prompt_set_by = ?", user):
        sessions.set_system_prompt(tx, key, None)


def delete_rest_of_user(tx: Tx, user: UserId) -> None:
    """Delete what is stored about a person, apart from their messages and prompts."""
    tx.execute("DELETE FROM people WHERE user_id = ?", user)
    tx.execute("UPDATE sessions SET speaker = NULL, engaged = 0 WHERE speaker = ?", user)
    tx.execute("UPDATE answers SET refused_author = NULL WHERE refused_author = ?", user)
    tx.execute("UPDATE runs SET user_id = NULL WHERE user_id = ?", user)
    _delete_unrouted(tx, lambda _, event: event.get("sender") == user)


def delete_rest_of_room(tx: Tx, room: RoomId) -> None:
    """Delete a room's conversations. Its state stays, because the bot needs it to take part."""
    keys = _key_range(room)
    for key, message in tx.all(f"SELECT session_key, message_id FROM runs WHERE {_IN_ROOM}", *keys):
        runs.forget(tx, key, message)
    for (event,) in tx.all(f"SELECT event_id FROM prompt_sources WHERE {_IN_ROOM}", *keys):
        sessions.erase_system_prompt(tx, event)
    for table in ("messages", "records", "images", "posts", "answers"):
        tx.execute(f"DELETE FROM {table} WHERE {_IN_ROOM}", *keys)
    tx.execute(
        "DELETE FROM sessions WHERE room_id = ? AND active_run IS NULL AND key NOT IN"
        " (SELECT session_key FROM queue UNION SELECT session_key FROM replies)",
        room,
    )
    for (key,) in tx.all("SELECT key FROM sessions WHERE room_id = ?", room):
        transcript.reset(tx, key)
        sessions.set_system_prompt(tx, key, None)
    _drop_unsent(tx, "room_id = ?", room)
    _delete_unrouted(tx, lambda event_room, _: event_room == room)


def delete_quotes_of_erased(tx: Tx) -> None:
    """Delete quotations of erased messages, including those that only an archive still held."""
    sql = "SELECT DISTINCT quote_event FROM messages JOIN erasures e ON e.event_id = quote_event"
    for (event,) in tx.all(sql):
        transcript.remove_quotes_of(tx, event)


def _delete_unrouted(tx: Tx, is_erased: Callable[[RoomId, Json], bool]) -> None:
    """Delete messages that the sync has stored, and that have not reached the queue yet."""

    def is_erased_message(room: RoomId, value: object) -> bool:
        return (
            isinstance(value, dict)
            and value.get("type") in ("m.room.message", "m.room.encrypted")
            and is_erased(room, value)
        )

    for seq, room, body in tx.all("SELECT seq, room_id, body FROM inbox WHERE kind = 'event'"):
        if is_erased_message(room, json.loads(body)[0]):
            tx.execute("DELETE FROM inbox WHERE seq = ?", seq)
    for seq, room, body in tx.all("SELECT seq, room_id, body FROM held_updates"):
        update = json.loads(body)
        match update:
            case {"part": {"timeline": {"events": list(events)}}}:
                # The message is emptied but not removed, because the search for missing events
                # needs to find it in the timeline.
                erased = [event for event in events if is_erased_message(room, event)]
                for event in erased:
                    event.update(content={}, unsigned={})
                if erased:
                    sql = "UPDATE held_updates SET body = ? WHERE seq = ?"
                    tx.execute(sql, to_json(update), seq)
