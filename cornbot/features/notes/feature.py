"""Giving the model a person's notes, where nobody else could learn them."""

from cornbot.core.ids import RoomId, UserId
from cornbot.core.protocols import Context, TurnContext
from cornbot.db import rooms, user_preferences
from cornbot.db.database import Database, Tx
from cornbot.matrix.rooms import PRESENT, Room


def alone_with(tx: Tx, room: RoomId, bot: UserId, user: UserId) -> bool:
    # Stricter than Room.is_private: a room's admin can call anyone a service member.
    visibility = Room(tx, room).state("m.room.history_visibility").get("history_visibility")
    return visibility != "world_readable" and set(rooms.members(tx, room, PRESENT, 3)) == {
        bot,
        user,
    }


async def notes_context(db: Database, bot: UserId, scope: TurnContext) -> Context:
    user, room = scope.user, scope.session.room_id
    if user is None or room is None:
        return Context()

    def read(tx: Tx) -> Context:
        notes = user_preferences.notes(tx, user).values()
        if not notes or not alone_with(tx, room, bot, user):
            return Context()
        listed = "\n".join(f"- {note}" for note in notes)
        return Context(f"The user has asked you to remember this about them:\n{listed}")

    return await db.read(read)
