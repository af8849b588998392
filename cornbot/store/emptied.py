"""Finding the rooms that everyone else has left."""

from cornbot.core.ids import RoomId, UserId
from cornbot.store.database import Tx

TOPIC = "rooms.emptied"


def rooms(tx: Tx, bot: UserId) -> list[RoomId]:
    """Rooms that the bot made are left out: they hold folded conversations and their index."""
    rows = tx.all(
        "SELECT room_id FROM rooms r WHERE membership = 'join'"
        " AND NOT EXISTS (SELECT 1 FROM room_state s WHERE s.room_id = r.room_id"
        " AND s.type = 'm.room.member' AND s.membership IN ('join', 'invite') AND s.state_key <> ?)"
        " AND EXISTS (SELECT 1 FROM room_state s WHERE s.room_id = r.room_id"
        " AND s.type = 'm.room.create' AND s.sender <> ?)",
        bot,
        bot,
    )
    return [row[0] for row in rows]
