"""Queries on each session's `!speak` mode, and on the answers that are still to be spoken."""

from dataclasses import astuple, dataclass
from enum import StrEnum

from cornbot.core.ids import MessageId, RoomId, SessionKey, UserId
from cornbot.core.session_types import Session, session_key
from cornbot.db import pending_uploads
from cornbot.db.interface import Tx
from cornbot.feature import EraseMessages, EraseUser, Erasure

TOPIC = "speech"


class Mode(StrEnum):
    """When answers are spoken."""

    ON = "on"
    OFF = "off"
    AUTO = "auto"  # when the question was spoken


@dataclass(frozen=True, slots=True)
class SpeechRequest:
    """An answer to speak, and the person who asked for it."""

    message_id: MessageId
    session_key: SessionKey
    room_id: RoomId
    user_id: UserId


def mode_of(tx: Tx, session: Session) -> Mode:
    """Return the session's own mode, else its room's, else `auto`."""
    assert session.room_id
    sql = "SELECT mode FROM speech_modes WHERE session_key = ?"
    return Mode(tx.value(sql, session.key) or tx.value(sql, session_key(session.room_id)) or "auto")


def set_mode(tx: Tx, session: Session, mode: Mode) -> None:
    tx.execute(
        "INSERT INTO speech_modes VALUES (?, ?, ?)"
        " ON CONFLICT (session_key) DO UPDATE SET mode = excluded.mode",
        *(session.key, session.room_id, mode.value),
    )


def copy_mode(tx: Tx, old: Session, new: Session) -> None:
    if mode := tx.value("SELECT mode FROM speech_modes WHERE session_key = ?", old.key):
        sql = "INSERT INTO speech_modes VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        tx.execute(sql, new.key, new.room_id, mode)


def add_request(tx: Tx, request: SpeechRequest) -> None:
    sql = "INSERT INTO speech_requests VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
    tx.execute(sql, *astuple(request), tx.now)
    tx.signal(TOPIC)


def next_requests(tx: Tx, busy: frozenset[str]) -> dict[str, SpeechRequest]:
    """Return the oldest request of each room that is not in `busy`."""
    newest_first = tx.all_as(
        SpeechRequest,
        "SELECT message_id, session_key, room_id, user_id FROM speech_requests"
        " ORDER BY created_at DESC",
    )
    return {each.room_id: each for each in newest_first if each.room_id not in busy}


def is_requested(tx: Tx, answer: MessageId) -> bool:
    return tx.one("SELECT 1 FROM speech_requests WHERE message_id = ?", answer) is not None


def remove_request(tx: Tx, answer: MessageId) -> bool:
    """Return False if the request had been removed already."""
    return bool(tx.execute("DELETE FROM speech_requests WHERE message_id = ?", answer))


def erase(tx: Tx, what: Erasure) -> None:
    if isinstance(what, EraseMessages):
        for each in what.messages:
            if remove_request(tx, each.message):
                pending_uploads.remove_for_messages(tx, [each.message])
    elif isinstance(what, EraseUser):
        rows = tx.all(
            "DELETE FROM speech_requests WHERE user_id = ? RETURNING message_id", what.user
        )
        pending_uploads.remove_for_messages(tx, [answer for (answer,) in rows])
    else:
        tx.execute("DELETE FROM speech_requests WHERE room_id = ?", what.room_id)
        pending_uploads.remove_in_room(tx, what.room_id)
        tx.execute("DELETE FROM speech_modes WHERE room_id = ?", what.room_id)
