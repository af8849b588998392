"""Which workspace a session belongs to."""

from cornbot.config.settings import Settings
from cornbot.core.ids import RoomId
from cornbot.core.session import Session


def workspace_of(settings: Settings, session: Session) -> str | None:
    if session.room_id is None:
        return session.workspace
    return workspace_of_room(settings, session.room_id)


def workspace_of_room(settings: Settings, room: RoomId) -> str | None:
    """A workspace that names the room goes before one that takes every room."""
    for entry in (room, "*"):
        for name, workspace in settings.workspaces.items():
            if entry in workspace.rooms:
                return name
    return None
