"""Whether a session is given old messages, and whether what is said in it is remembered."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from cornbot.config.settings import Settings
from cornbot.core.ids import EventId, RoomId, SessionKey
from cornbot.core.session_types import Session, session_key
from cornbot.db.interface import Tx


class Mode(StrEnum):
    ON = "on"
    """Each turn is given old messages, and what is said is remembered."""
    READ = "read"
    """Each turn is given old messages, but what is said is never remembered."""
    OFF = "off"
    """Turns are given no old messages and nothing is remembered. Archives can still be searched."""


@dataclass(frozen=True, slots=True)
class Modes:
    """The modes of all rooms and threads."""

    default: Mode
    chosen: Mapping[SessionKey, Mode]

    def of(self, room: RoomId, thread: EventId | None = None) -> Mode:
        inherited = self.chosen.get(session_key(room), self.default)
        return self.chosen.get(session_key(room, thread), inherited)

    @property
    def in_use(self) -> bool:
        """Whether memory is turned on anywhere."""
        return any(mode is not Mode.OFF for mode in (self.default, *self.chosen.values()))


def session_mode(tx: Tx, settings: Settings, session: Session) -> Mode:
    """Return the mode in force in a session. It is always off for the HTTP API."""
    if session.room_id is None:
        return Mode.OFF
    return mode_at(tx, settings, session.room_id, session.thread_root)


def mode_at(tx: Tx, settings: Settings, room: RoomId, thread: EventId | None = None) -> Mode:
    """Return the thread's own mode, else the room's, else `memory.default`."""
    keys = session_key(room), session_key(room, thread)
    return _read(tx, settings, "WHERE session_key IN (?, ?)", *keys).of(room, thread)


def all_modes(tx: Tx, settings: Settings) -> Modes:
    return _read(tx, settings, "")


def set_mode(tx: Tx, room: RoomId, thread: EventId | None, mode: Mode) -> None:
    tx.execute(
        "INSERT INTO memory_modes VALUES (?, ?, ?)"
        " ON CONFLICT (session_key) DO UPDATE SET mode = excluded.mode",
        session_key(room, thread),
        room,
        mode,
    )


def copy_mode(tx: Tx, old: SessionKey, room: RoomId, thread: EventId | None) -> None:
    """Copy a mode to an upgraded room or one of its threads, unless a mode is already set there."""
    tx.execute(
        "INSERT INTO memory_modes SELECT ?, ?, mode FROM memory_modes WHERE session_key = ?"
        " ON CONFLICT DO NOTHING",
        session_key(room, thread),
        room,
        old,
    )


def _read(tx: Tx, settings: Settings, where: str, *params: object) -> Modes:
    rows = tx.all(f"SELECT session_key, mode FROM memory_modes {where}", *params)
    return Modes(Mode(settings.memory.default), {key: Mode(mode) for key, mode in rows})
