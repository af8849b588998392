"""Read a room's name, members, encryption and power levels from its state in the database."""

from collections.abc import Sequence

from cornbot.core.ids import Json, RoomId, UserId, localpart_of
from cornbot.db import rooms
from cornbot.db.interface import Tx
from cornbot.matrix.crypto.types import KeyRecipients
from cornbot.matrix.room_state import BRIDGE_TYPES, RoomState, StateEntry, key_holders

PRESENT = ("join", "invite")
_NO_LIMIT = 10**9
_MODERATOR_LEVEL = 50


class Room:
    """A room's stored state. It reads through `tx`, so it is valid only in that transaction."""

    def __init__(self, tx: Tx, room_id: RoomId) -> None:
        self._tx = tx
        self.id = room_id

    def state(self, kind: str, key: str = "") -> Json:
        found = rooms.state(self._tx, self.id, kind, key)
        return found.content if found else {}

    @property
    def name(self) -> str:
        """The room's name on one short line, or an empty string."""
        name = self.state("m.room.name").get("name")
        return " ".join(name.split())[:80] if isinstance(name, str) else ""

    @property
    def encrypted(self) -> bool:
        # Encryption cannot be turned off, so even an emptied event counts.
        return rooms.state(self._tx, self.id, "m.room.encryption") is not None

    @property
    def bridged(self) -> bool:
        return rooms.has_state(self._tx, self.id, BRIDGE_TYPES)

    def key_recipients(self) -> KeyRecipients | None:
        """Return who is given the room's keys, or None if the room is not encrypted."""
        if not self.encrypted:
            return None
        visibility = self.state("m.room.history_visibility").get("history_visibility")
        users = frozenset(self.members(key_holders(visibility)))
        return KeyRecipients(users, self.state("m.room.encryption"), visibility)

    def membership(self, user: UserId) -> str:
        return str(self.state("m.room.member", user).get("membership", "leave"))

    def members(self, memberships: Sequence[str] = PRESENT, limit: int = _NO_LIMIT) -> list[UserId]:
        return rooms.members(self._tx, self.id, memberships, limit)

    def people(self, bot: UserId, limit: int = _NO_LIMIT) -> list[UserId]:
        """Return who is joined or invited, except the bot and a bridge's service members."""
        listed = self.state("io.element.functional_members").get("service_members")
        skipped = [bot, *(listed if isinstance(listed, list) else ())]
        present = rooms.members(self._tx, self.id, PRESENT, limit + len(skipped))
        return [user for user in present if user not in skipped][:limit]

    def is_private(self, bot: UserId) -> bool:
        """Whether this is a direct chat, with at most one person in it."""
        return len(self.people(bot, 2)) < 2

    def is_segment_or_topic(self, bot: UserId) -> bool:
        """Whether the bot created this room for the archive. Its direct chats have no name."""
        creation = rooms.state(self._tx, self.id, "m.room.create")
        return creation is not None and creation.sender == bot and bool(self.name)

    def holds_only(self, bot: UserId, user: UserId) -> bool:
        """Whether nobody but these two can read the room.

        This is stricter than `is_private`, since a room's admin can call anyone a service member.
        """
        visibility = self.state("m.room.history_visibility").get("history_visibility")
        return visibility != "world_readable" and set(self.members(PRESENT, 3)) == {bot, user}

    def display_name(self, user: UserId) -> str:
        """Return the user's name on one short line, since it labels their messages in prompts."""
        name = self.state("m.room.member", user).get("displayname")
        words = " ".join(name.split())[:80] if isinstance(name, str) else ""
        return words or localpart_of(user)

    def power(self, user: UserId) -> int:
        return self.snapshot(("m.room.create", ""), ("m.room.power_levels", "")).power(user)

    def snapshot(self, *keys: tuple[str, str]) -> RoomState:
        """Return a `RoomState` that holds only the given (type, state key) pairs."""
        found = rooms.states(self._tx, self.id, keys)
        entries = {key: StateEntry(each.sender, each.content) for key, each in found.items()}
        return RoomState(self.id, entries)

    def is_moderator(self, user: UserId) -> bool:
        return self.power(user) >= _MODERATOR_LEVEL
