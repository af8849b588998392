"""Queries on personal notes, room notes, and notes that wait for their asker's confirmation."""

from collections.abc import Iterable
from dataclasses import dataclass

from cornbot.core.ids import EventId, MessageId, RoomId, SessionKey, UserId
from cornbot.db.interface import Tx

_PROPOSAL_LIFETIME_S = 86400


@dataclass(frozen=True, slots=True)
class Note:
    id: str
    """The event id of the command that saved the note, or an id derived from the answer's id."""
    text: str


@dataclass(frozen=True, slots=True)
class Proposal:
    """A note that the model wants to save. If it is confirmed, the note gets the same id."""

    id: str
    session_key: SessionKey
    room_id: RoomId
    user_id: UserId
    text: str
    is_personal: bool
    is_latest: bool = True
    """Whether the asker has written nothing else in the session since."""


def personal_notes(tx: Tx, user: UserId) -> list[Note]:
    """Return a person's notes, oldest first."""
    sql = "SELECT event_id AS id, text FROM notes WHERE user_id = ? ORDER BY seq"
    return tx.all_as(Note, sql, user)


def room_notes(tx: Tx, room: RoomId) -> list[Note]:
    return tx.all_as(Note, "SELECT id, text FROM room_notes WHERE room_id = ? ORDER BY seq", room)


def room_notes_by(tx: Tx, user: UserId) -> list[Note]:
    return tx.all_as(Note, "SELECT id, text FROM room_notes WHERE user_id = ? ORDER BY seq", user)


def add_personal(tx: Tx, user: UserId, note: Note) -> None:
    sql = "INSERT INTO notes (user_id, event_id, text) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    tx.execute(sql, user, note.id, note.text)


def add_to_room(tx: Tx, room: RoomId, author: UserId, note: Note) -> None:
    sql = "INSERT INTO room_notes (id, room_id, user_id, text) VALUES (?, ?, ?, ?)"
    tx.execute(f"{sql} ON CONFLICT DO NOTHING", note.id, room, author, note.text)


def add_origins(tx: Tx, note_id: str, origins: Iterable[str]) -> None:
    sql = "INSERT INTO note_origins VALUES (?, ?) ON CONFLICT DO NOTHING"
    tx.many(sql, [(origin, note_id) for origin in origins])


def move_room(tx: Tx, old: RoomId, new: RoomId) -> None:
    tx.execute("UPDATE room_notes SET room_id = ? WHERE room_id = ?", new, old)


def add_proposal(tx: Tx, proposal: Proposal) -> None:
    """Store a proposal, and delete those that have expired."""
    _delete_selected(
        tx, "SELECT id FROM note_proposals WHERE created_at < ?", tx.now - _PROPOSAL_LIFETIME_S
    )
    tx.execute(
        "INSERT INTO note_proposals VALUES (?, ?, ?, ?, ?, ?, 1, ?) ON CONFLICT DO NOTHING",
        proposal.id,
        proposal.session_key,
        proposal.room_id,
        proposal.user_id,
        proposal.text,
        proposal.is_personal,
        tx.now,
    )


def open_proposals(tx: Tx, room: RoomId, user: UserId) -> list[Proposal]:
    return tx.all_as(
        Proposal,
        "SELECT id, session_key, room_id, user_id, text, is_personal, is_latest"
        " FROM note_proposals WHERE room_id = ? AND user_id = ? AND created_at >= ?",
        room,
        user,
        tx.now - _PROPOSAL_LIFETIME_S,
    )


def mark_passed_over(tx: Tx, proposal: Proposal) -> None:
    tx.execute("UPDATE note_proposals SET is_latest = 0 WHERE id = ?", proposal.id)


def close_proposal(tx: Tx, proposal: Proposal) -> None:
    tx.execute("DELETE FROM note_proposals WHERE id = ?", proposal.id)


def recalled_events(tx: Tx, key: SessionKey, answer: MessageId) -> list[EventId | None]:
    """Return the events of the old messages that memory gave to an answer. An import has none."""
    sql = "SELECT event_id FROM memory_given WHERE session_key = ? AND answer = ?"
    return [event for (event,) in tx.all(sql, key, answer)]


def delete(tx: Tx, note_id: str) -> None:
    """Delete the note or proposal with this id, whichever kind it is."""
    tx.execute("DELETE FROM notes WHERE event_id = ?", note_id)
    tx.execute("DELETE FROM room_notes WHERE id = ?", note_id)
    tx.execute("DELETE FROM note_proposals WHERE id = ?", note_id)
    tx.execute("DELETE FROM note_origins WHERE note_id = ?", note_id)


def delete_saved_by(tx: Tx, origin: str) -> None:
    """Delete the notes and proposals that came from this command, question or answer."""
    delete(tx, origin)
    _delete_selected(tx, "SELECT note_id FROM note_origins WHERE origin = ?", origin)


def delete_proposals_in(tx: Tx, key: SessionKey) -> None:
    _delete_selected(tx, "SELECT id FROM note_proposals WHERE session_key = ?", key)


def delete_of_user(tx: Tx, user: UserId) -> None:
    """Delete a person's own notes, and the room notes that they saved."""
    _delete_selected(tx, "SELECT event_id FROM notes WHERE user_id = ?", user)
    for table in ("room_notes", "note_proposals"):
        _delete_selected(tx, f"SELECT id FROM {table} WHERE user_id = ?", user)


def delete_of_room(tx: Tx, room: RoomId) -> None:
    for table in ("room_notes", "note_proposals"):
        _delete_selected(tx, f"SELECT id FROM {table} WHERE room_id = ?", room)


def _delete_selected(tx: Tx, sql: str, value: object) -> None:
    for (note_id,) in tx.all(sql, value):
        delete(tx, note_id)
