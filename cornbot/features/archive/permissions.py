"""Decide whether an archive may be shown in a room."""

from cornbot.core.ids import RoomId, UserId
from cornbot.db import room_successors
from cornbot.db.interface import Tx
from cornbot.features.archive import room_state_queries


def may_read(tx: Tx, bot: UserId, room: RoomId, filed: RoomId) -> bool:
    """Whether all members and invitees of `room` are in the archive's room, or its upgrade."""
    versions = room_successors.versions(tx, filed)
    if room in versions:
        return True
    audience = room_state_queries.members(tx, room, "join", "invite") - {bot}
    readers = set().union(
        *(room_state_queries.members(tx, version, "join") for version in versions)
    )
    return bool(audience) and audience <= readers
