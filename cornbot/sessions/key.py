"""A session's key."""

from cornbot.core.ids import EventId, RoomId, SessionKey


def session_key(room: RoomId, thread_root: EventId | None = None) -> SessionKey:
    # No id can hold a carriage return, so no two sessions share a key.
    return SessionKey(f"{room}\r{thread_root}" if thread_root else room)
