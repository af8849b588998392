"""The model and prompt that hold in a session: its own, else its room's, else the configured."""

from cornbot.config.access import may_use
from cornbot.config.settings import RoomSettings, Settings
from cornbot.core.ids import RoomId, UserId
from cornbot.core.session import Session, session_key
from cornbot.db import sessions
from cornbot.db.database import Tx


def model_label(tx: Tx, settings: Settings, session: Session, user: UserId | None) -> str:
    for source in _sources(tx, settings, session):
        if source.model in settings.models:
            return source.model
    # Nobody chose, so where the default is barred any model that is allowed will do.
    labels = sorted(settings.models, key=lambda label: label != "default")
    allowed = (each for each in labels if may_use(settings.models[each], user, session.room_id))
    return next(allowed, labels[0])


def system_prompt(tx: Tx, settings: Settings, session: Session) -> str:
    prompts = (source.system_prompt for source in _sources(tx, settings, session))
    return next((prompt for prompt in prompts if prompt is not None), settings.chat.system_prompt)


def _sources(tx: Tx, settings: Settings, session: Session) -> list[Session | RoomSettings]:
    room = session.room_id
    parent = sessions.find(tx, session_key(room)) if room and session.thread_root else None
    configured = settings.rooms.get(room) if room else None
    return [source for source in (session, parent, configured) if source]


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
