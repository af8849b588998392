"""The configured settings, extended to the rooms that take after a configured room."""

from collections.abc import Sequence

from pydantic import BaseModel

from cornbot.config.settings import RoomSettings, Settings
from cornbot.db.room_successors import RoomSuccessor


def inherited(settings: Settings, heirs: Sequence[RoomSuccessor]) -> Settings:
    """An upgraded room inherits everything. A segment or topic inherits only the use of models."""
    if not heirs:
        return settings
    upgrades = [heir for heir in heirs if heir.is_upgrade]
    rooms: dict[str, RoomSettings] = dict(settings.rooms)
    for room, own in settings.rooms.items():
        for successor in _extended((room,), upgrades):
            rooms.setdefault(successor, own)
    changes = {
        "rooms": rooms,
        "access": _with(settings.access, "rooms", upgrades),
        "fold": _with(settings.fold, "segment_rooms", upgrades),
        "voice": settings.voice and _with(settings.voice, "rooms", heirs),
        "models": {name: _with(m, "rooms", heirs) for name, m in settings.models.items()},
        "workspaces": {n: _with(w, "rooms", upgrades) for n, w in settings.workspaces.items()},
    }
    return settings.model_copy(update=changes)


def _with(table: BaseModel, field: str, heirs: Sequence[RoomSuccessor]) -> BaseModel:
    rooms = getattr(table, field)
    return table.model_copy(update={field: _extended(rooms, heirs)}) if rooms else table


def _extended(rooms: tuple[str, ...], heirs: Sequence[RoomSuccessor]) -> tuple[str, ...]:
    found = dict.fromkeys(rooms)
    while more := [heir.room for heir in heirs if heir.parent in found and heir.room not in found]:
        found |= dict.fromkeys(more)
    return tuple(found)
