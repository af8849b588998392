"""What a room's stored state says."""

import math
from collections.abc import Sequence

from cornbot.core.ids import Json, RoomId, UserId
from cornbot.matrix.crypto.values import Audience
from cornbot.store import rooms
from cornbot.store.database import Tx

PRESENT = ("join", "invite")
_EVERYONE = 10**9
_MODERATOR = 50


def key_holders(visibility: object) -> tuple[str, ...]:
    """The memberships that are given a room's keys."""
    return ("join",) if visibility == "joined" else PRESENT


class Room:
    """A view that is good for one transaction."""

    def __init__(self, tx: Tx, room_id: RoomId) -> None:
        self._tx = tx
        self.id = room_id

    def state(self, kind: str, key: str = "") -> Json:
        found = rooms.state(self._tx, self.id, kind, key)
        return found[1] if found else {}

    @property
    def encrypted(self) -> bool:
        # Encryption cannot be turned off, so even an emptied event counts.
        return rooms.state(self._tx, self.id, "m.room.encryption") is not None

    @property
    def bridged(self) -> bool:
        return rooms.has_state(self._tx, self.id, ("m.bridge", "uk.half-shot.bridge"))

    def audience(self) -> Audience | None:
        """Who gets the keys, or None in a room without encryption."""
        if not self.encrypted:
            return None
        visibility = self.state("m.room.history_visibility").get("history_visibility")
        users = frozenset(self.members(key_holders(visibility)))
        return Audience(users, self.state("m.room.encryption"))

    def membership(self, user: UserId) -> str:
        return str(self.state("m.room.member", user).get("membership", "leave"))

    def members(self, memberships: Sequence[str] = PRESENT) -> list[UserId]:
        return rooms.members(self._tx, self.id, memberships, _EVERYONE)

    def people(self, bot: UserId, limit: int = _EVERYONE) -> list[UserId]:
        """Who is joined or invited, less the bot and a bridge's service members."""
        listed = self.state("io.element.functional_members").get("service_members")
        skipped = [bot, *(listed if isinstance(listed, list) else ())]
        present = rooms.members(self._tx, self.id, PRESENT, limit + len(skipped))
        return [user for user in present if user not in skipped][:limit]

    def is_private(self, bot: UserId) -> bool:
        return len(self.people(bot, 2)) < 2

    def display_name(self, user: UserId) -> str:
        """One line of bounded length, since it is set before the person's words."""
        name = self.state("m.room.member", user).get("displayname")
        words = " ".join(name.split())[:80] if isinstance(name, str) else ""
        return words or user[1:].partition(":")[0]

    def power(self, user: UserId) -> float:
        creator, creation = rooms.state(self._tx, self.id, "m.room.create") or (None, {})
        others, version = creation.get("additional_creators"), str(creation.get("room_version"))
        created = user == creator or (isinstance(others, list) and user in others)
        if created and version.isdecimal() and int(version) >= 12:
            return math.inf
        levels = self.state("m.room.power_levels")
        if not levels:
            return 100 if user == creator else 0
        users = levels.get("users")
        level = users.get(user) if isinstance(users, dict) else None
        try:
            return int(levels.get("users_default", 0) if level is None else level)
        except (TypeError, ValueError):
            return 0

    def is_moderator(self, user: UserId) -> bool:
        return self.power(user) >= _MODERATOR
