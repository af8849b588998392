"""Decide which model, system prompt, persona and workspace apply to a session.

The first of these that has a value gives it:

1. the session's own choice, made with `!model`, `!system` or `!persona`;
2. for a thread, the choice made on its room's main timeline;
3. `[rooms.X]`;
4. `[users.X]`, in a room that has that user and no operator;
5. `[chat]` and `[models.default]`.

The first persona that is named applies. Its prompt and model come just after the level that names
it, so a thread's persona replaces the room's prompt but not the thread's own.

In a locked room, a choice counts only if an operator made it. Other choices stay stored, and apply
again when the lock is removed.
"""

from dataclasses import dataclass

from cornbot.config.access import is_operator, may_use_model
from cornbot.config.settings import Settings, UserSettings
from cornbot.core.ids import RoomId, UserId
from cornbot.core.session_types import Session, session_key
from cornbot.db import room_successors, rooms, sessions
from cornbot.db.interface import Tx

_ALL_MEMBERS = 10**9


@dataclass(frozen=True, slots=True)
class _Level:
    """The values that one level sets. The module's docstring lists the levels."""

    model: str | None = None
    system_prompt: str | None = None
    persona: str | None = None


def model_label(tx: Tx, settings: Settings, session: Session, user: UserId | None) -> str:
    for level in _levels(tx, settings, session, user):
        if level.model in settings.models:
            return level.model
    # No level names a model. Use the default if it is allowed here, or else any allowed model.
    labels = sorted(settings.models, key=lambda label: label != "default")
    allowed = (each for each in labels if may_use_model(settings, each, user, session.room_id))
    return next(allowed, labels[0])


def system_prompt(tx: Tx, settings: Settings, session: Session, user: UserId | None = None) -> str:
    prompts = (level.system_prompt for level in _levels(tx, settings, session, user))
    return next((prompt for prompt in prompts if prompt is not None), settings.chat.system_prompt)


def persona_name(tx: Tx, settings: Settings, session: Session, user: UserId | None) -> str | None:
    """Return the key in `settings.personas` of the persona that applies, if any does."""
    names = (level.persona for level in _levels(tx, settings, session, user))
    return next((name for name in names if name in settings.personas), None)


def persona_voice(tx: Tx, settings: Settings, session: Session, user: UserId | None) -> str | None:
    """Return the voice in which the session's persona speaks, if it has one."""
    name = persona_name(tx, settings, session, user)
    return settings.personas[name].voice if name else None


def is_locked(tx: Tx, settings: Settings, room: RoomId | None, user: UserId | None = None) -> bool:
    """Whether only operators may see or change the room's prompt, persona and model.

    Notes are off in such a room. `user` counts as a member, even if they have just left.
    """
    if room is None:
        return False
    by_user = any(table.locked for table in _user_tables(tx, settings, room, user))
    return by_user or _locking_room(tx, settings, room) is not None


def _levels(tx: Tx, settings: Settings, session: Session, user: UserId | None) -> list[_Level]:
    room = session.room_id
    levels = _room_levels(tx, settings, session, room, user) if room else [_choices(session)]
    for index, level in enumerate(levels):
        if level.persona in settings.personas:
            persona = settings.personas[level.persona]
            levels.insert(index + 1, _Level(persona.model, persona.system_prompt))
            break
    return levels


def _room_levels(
    tx: Tx, settings: Settings, session: Session, room: RoomId, user: UserId | None
) -> list[_Level]:
    users, origin = _user_tables(tx, settings, room, user), _locking_room(tx, settings, room)
    locked = origin is not None or any(table.locked for table in users)
    choices = (lambda each: _operators_choices(settings, each)) if locked else _choices
    levels = [choices(session)]
    if session.thread_root and (main := sessions.find(tx, session_key(room))):
        levels.append(choices(main))
    levels.append(_configured(settings, room))
    if origin and origin != room:
        # A segment or topic room inherits the choices and settings of the room that locks it. An
        # upgraded room inherits only the settings, because the upgrade moved the choices to it.
        is_upgrade = room in room_successors.versions(tx, origin)
        if not is_upgrade and (main := sessions.find(tx, session_key(origin))):
            levels.append(choices(main))
        levels.append(_configured(settings, origin))
    return levels + [_Level(persona=table.persona) for table in users]


def _choices(session: Session) -> _Level:
    return _Level(session.model, session.system_prompt, session.persona)


def _operators_choices(settings: Settings, session: Session) -> _Level:
    def if_operator(value: str | None, set_by: UserId | None) -> str | None:
        return value if set_by and is_operator(settings.access, set_by) else None

    return _Level(
        if_operator(session.model, session.model_set_by),
        if_operator(session.system_prompt, session.prompt_set_by),
        if_operator(session.persona, session.persona_set_by),
    )


def _configured(settings: Settings, room: RoomId) -> _Level:
    table = settings.rooms.get(room)
    return _Level(table.model, table.system_prompt, table.persona) if table else _Level()


def _locking_room(tx: Tx, settings: Settings, room: RoomId) -> RoomId | None:
    """Return the room whose `locked = true` applies: this one, or one that it came from.

    This reads the database, so that a new segment or upgraded room is locked from its first turn.
    """
    if not any(table.locked for table in settings.rooms.values()):
        return None
    candidates = [room]
    for candidate in candidates:
        table = settings.rooms.get(candidate)
        if table and table.locked:
            return candidate
        if table is None or table.locked is None:
            parents = room_successors.parents(tx, candidate)
            candidates += [parent for parent in parents if parent not in candidates]
    return None


def _user_tables(
    tx: Tx, settings: Settings, room: RoomId, asker: UserId | None
) -> list[UserSettings]:
    """Return the `[users.X]` tables whose persona or lock applies here, the locked ones first."""
    tables = [
        table
        for user, table in settings.users.items()
        if (table.persona or table.locked) and (user == asker or _has_joined(tx, room, user))
    ]
    if not tables:
        return []
    # An invitation does not count, or anyone could remove their own lock by sending one.
    members = set(rooms.members(tx, room, ("join",), _ALL_MEMBERS)) - {settings.matrix.user_id}
    if any(is_operator(settings.access, member) for member in members):
        return []
    return sorted(tables, key=lambda table: not table.locked)


def _has_joined(tx: Tx, room: RoomId, user: UserId) -> bool:
    member = rooms.state(tx, room, "m.room.member", user)
    return member is not None and member.content.get("membership") == "join"


def workspace_of(settings: Settings, session: Session) -> str | None:
    if session.room_id is None:
        return session.workspace
    return workspace_of_room(settings, session.room_id)


def workspace_of_room(settings: Settings, room: RoomId) -> str | None:
    """Return the room's workspace. One that lists the room is preferred to one that lists "*"."""
    for entry in (room, "*"):
        for name, workspace in settings.workspaces.items():
            if entry in workspace.rooms:
                return name
    return None
