"""Extend what the configuration says about a room to its upgrades, segments and topic rooms."""

from collections.abc import Sequence

from pydantic import BaseModel

from cornbot.config.settings import RoomSettings, Settings
from cornbot.db.room_successors import RoomSuccessor


def with_inherited_rooms(settings: Settings, successors: Sequence[RoomSuccessor]) -> Settings:
    """An upgraded room inherits all settings. A segment or topic room inherits model access."""
    if not successors:
        return settings
    upgrades = [each for each in successors if each.is_upgrade]
    rooms: dict[str, RoomSettings] = dict(settings.rooms)
    for room, own in settings.rooms.items():
        for successor in _with_successors((room,), upgrades):
            rooms.setdefault(successor, own)
    embeddings = settings.memory.embeddings
    changes = {
        "rooms": rooms,
        "access": _extend_table(settings.access, "rooms", upgrades),
        "fold": _extend_table(settings.fold, "segment_rooms", upgrades),
        "voice": settings.voice and _extend_table(settings.voice, "rooms", successors),
        "memory": settings.memory.model_copy(
            update={"embeddings": embeddings and _extend_table(embeddings, "rooms", successors)}
        ),
        "models": {
            name: _extend_table(m, "rooms", successors) for name, m in settings.models.items()
        },
        "workspaces": {
            n: _extend_table(w, "rooms", upgrades) for n, w in settings.workspaces.items()
        },
    }
    return settings.model_copy(update=changes)


def _extend_table(table: BaseModel, field: str, successors: Sequence[RoomSuccessor]) -> BaseModel:
    rooms = getattr(table, field)
    return table.model_copy(update={field: _with_successors(rooms, successors)}) if rooms else table


def _with_successors(
    rooms: tuple[str, ...], successors: Sequence[RoomSuccessor]
) -> tuple[str, ...]:
    found = dict.fromkeys(rooms)
    while more := [
        each.room for each in successors if each.parent in found and each.room not in found
    ]:
        found |= dict.fromkeys(more)
    return tuple(found)
