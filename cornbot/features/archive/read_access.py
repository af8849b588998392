"""Decide whether an archive may be shown in a room."""

from cornbot.core.ids import RoomId, UserId
from cornbot.db import room_successors
from cornbot.db.interface import Tx
from cornbot.features.archive import room_state_queries


def may_read(tx: Tx, bot: UserId, room: RoomId, filed: RoomId) -> bool:
    """Whether an archive that is filed under the room `filed` may be shown in `room`.

    It may if `room` is that room or an upgrade of it. Otherwise, everyone who is in `room` or is
    invited to it must have joined `filed` or one of its upgrades.
    """
    versions = room_successors.versions(tx, filed)
    if room in versions:
        return True
    audience = room_state_queries.members(tx, room, "join", "invite") - {bot}
    readers = set().union(
        *(room_state_queries.members(tx, version, "join") for version in versions)
    )
    return bool(audience) and audience <= readers
