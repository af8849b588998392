"""A copy of a room's state, and what follows from it: members, power levels and who gets keys."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from cornbot.core.ids import EventId, Json, RoomId, UserId
from cornbot.matrix.crypto.types import KeyRecipients

BRIDGE_TYPES = ("m.bridge", "uk.half-shot.bridge")
_UNLIMITED = 2**53


@dataclass(frozen=True, slots=True)
class StateEntry:
    """The current event for one type and state key."""

    sender: UserId
    content: Json
    event: EventId | None = None

    def text(self, name: str) -> str:
        value = self.content.get(name)
        return value if isinstance(value, str) else ""


_EMPTY_ENTRY = StateEntry(UserId(""), {})


@dataclass(frozen=True, slots=True)
class RoomState:
    """A copy of a room's state, keyed by (type, state key).

    To read the state that is stored in the database, use the class `Room` instead.
    """

    id: RoomId
    state: Mapping[tuple[str, str], StateEntry]

    def get(self, kind: str, key: str = "") -> StateEntry:
        """Return an entry, which is empty if the room has no such state."""
        return self.state.get((kind, key), _EMPTY_ENTRY)

    def entries(self, kind: str) -> Iterator[tuple[str, StateEntry]]:
        """Yield the state key and the entry for all state of one type that has content."""
        for (entry_kind, key), entry in self.state.items():
            if entry_kind == kind and entry.content:
                yield key, entry

    def members(self, *memberships: str) -> frozenset[UserId]:
        return frozenset(
            UserId(user)
            for user, entry in self.entries("m.room.member")
            if entry.text("membership") in memberships
        )

    @property
    def name(self) -> str:
        return self.get("m.room.name").text("name")

    @property
    def encrypted(self) -> bool:
        return ("m.room.encryption", "") in self.state

    @property
    def bridged(self) -> bool:
        return any(any(self.entries(kind)) for kind in BRIDGE_TYPES)

    @property
    def is_open(self) -> bool:
        """Whether people can join or read it without an invitation."""
        rule = self.get("m.room.join_rules").text("join_rule")
        visibility = self.get("m.room.history_visibility").text("history_visibility")
        return rule not in ("invite", "knock", "") or visibility == "world_readable"

    @property
    def successor(self) -> RoomId:
        """The room that replaced this one, or an empty string."""
        return RoomId(self.get("m.room.tombstone").text("replacement_room"))

    def key_recipients(self) -> KeyRecipients | None:
        """Return who is given the room's keys, or None if the room is not encrypted."""
        if not self.encrypted:
            return None
        visibility = self.get("m.room.history_visibility").text("history_visibility")
        return KeyRecipients(
            self.members(*key_holders(visibility)),
            self.get("m.room.encryption").content,
            visibility,
        )

    def power(self, user: UserId) -> int:
        create = self.get("m.room.create")
        others = create.content.get("additional_creators")
        is_creator = user == create.sender or (isinstance(others, list) and user in others)
        if is_creator and creators_have_unlimited_power(create.text("room_version")):
            return _UNLIMITED
        if ("m.room.power_levels", "") not in self.state:
            return 100 if user == create.sender else 0
        return self._level("users", user, "users_default", 0)

    def may_set_state(self, user: UserId, kind: str) -> bool:
        return self.power(user) >= self._level("events", kind, "state_default", 50)

    def may_send(self, user: UserId, kind: str) -> bool:
        return self.power(user) >= self._level("events", kind, "events_default", 0)

    def _level(self, table: str, name: str, default: str, fallback: int) -> int:
        levels = self.get("m.room.power_levels").content
        listed = levels.get(table)
        level = levels.get(default, fallback)
        if isinstance(listed, dict):
            level = listed.get(name, level)
        try:
            # Old room versions allow a number in a string.
            return int(level)
        except (TypeError, ValueError):
            return fallback


def key_holders(visibility: object) -> tuple[str, ...]:
    """The memberships that are given a room's keys."""
    return ("join",) if visibility == "joined" else ("join", "invite")


def creators_have_unlimited_power(version: str) -> bool:
    """Whether creators have unlimited power, and must not be listed in the power levels."""
    return version.isdecimal() and int(version) >= 12
