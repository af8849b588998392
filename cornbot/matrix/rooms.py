"""What a room's stored state says."""

from collections.abc import Sequence

from cornbot.core.ids import Json, RoomId, UserId, localpart_of
from cornbot.db import rooms
from cornbot.db.database import Tx
from cornbot.matrix.crypto.types import KeyRecipients
from cornbot.matrix.room_state import BRIDGE_TYPES, RoomState, StateEntry, key_holders

PRESENT = ("join", "invite")
_EVERYONE = 10**9
_MODERATOR = 50


class Room:
    """A view that is good for one transaction."""

    def __init__(self, tx: Tx, room_id: RoomId) -> None:
        self._tx = tx
        self.id = room_id

    def state(self, kind: str, key: str = "") -> Json:
        found = rooms.state(self._tx, self.id, kind, key)
        return found[1] if found else {}

    @property
    def name(self) -> str:
        """On one short line. Empty if it has none."""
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
        """Who gets the keys, or None in a room without encryption."""
        if not self.encrypted:
            return None
        visibility = self.state("m.room.history_visibility").get("history_visibility")
        users = frozenset(self.members(key_holders(visibility)))
        return KeyRecipients(users, self.state("m.room.encryption"), visibility)

    def membership(self, user: UserId) -> str:
        return str(self.state("m.room.member", user).get("membership", "leave"))

    def members(self, memberships: Sequence[str] = PRESENT, limit: int = _EVERYONE) -> list[UserId]:
        return rooms.members(self._tx, self.id, memberships, limit)

    def people(self, bot: UserId, limit: int = _EVERYONE) -> list[UserId]:
        """Who is joined or invited, less the bot and a bridge's service members."""
        listed = self.state("io.element.functional_members").get("service_members")
        skipped = [bot, *(listed if isinstance(listed, list) else ())]
        present = rooms.members(self._tx, self.id, PRESENT, limit + len(skipped))
        return [user for user in present if user not in skipped][:limit]

    def is_private(self, bot: UserId) -> bool:
        return len(self.people(bot, 2)) < 2

    def holds_only(self, bot: UserId, user: UserId) -> bool:
        """Whether nobody but these two can read the room.

        This is stricter than `is_private`, since a room's admin can call anyone a service member.
        """
        visibility = self.state("m.room.history_visibility").get("history_visibility")
        return visibility != "world_readable" and set(self.members(PRESENT, 3)) == {bot, user}

    def display_name(self, user: UserId) -> str:
        """One line of bounded length, since it is set before the person's words."""
        name = self.state("m.room.member", user).get("displayname")
        words = " ".join(name.split())[:80] if isinstance(name, str) else ""
        return words or localpart_of(user)

    def power(self, user: UserId) -> int:
        kinds = ("m.room.create", "m.room.power_levels")
        found = {(kind, ""): rooms.state(self._tx, self.id, kind) for kind in kinds}
        return RoomState(self.id, {at: StateEntry(*s) for at, s in found.items() if s}).power(user)

    def is_moderator(self, user: UserId) -> bool:
        return self.power(user) >= _MODERATOR
