"""Decide which remembered messages a room may be given.

A message is offered in a room only if everyone joined or invited there could read it where it was
said. The decision is made afresh for every search, from the stored room state.
"""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

from cornbot.config.access import listed
from cornbot.config.settings import Settings
from cornbot.core.ids import EventId, RoomId, UserId
from cornbot.db.interface import Tx, select_in
from cornbot.features.archive.read_access import may_read
from cornbot.features.archive.state_events import FOLD, LIFECYCLE, is_trusted_writer
from cornbot.features.memory import membership_history
from cornbot.features.memory.index_types import NO_ROOM
from cornbot.features.memory.on_off_modes import Mode, Modes
from cornbot.features.memory.scope_types import ALWAYS, Period, RoomTest, Scope, intersect, merge
from cornbot.matrix.room_state_view import Room

_AUDIENCE = (
    f"SELECT state_key FROM room_state WHERE room_id = ? AND type = '{membership_history.MEMBER}'"
    " AND membership IN ('join', 'invite') AND state_key <> ?"
)
_MOVE = UserId("")
"""A row of `memory_presence` with this empty user id holds the time of the room's upgrade."""


class _Upgrade(NamedTuple):
    new: RoomId
    old: RoomId
    moved_at: float


@dataclass(slots=True)
class _History:
    """One room's history visibility and membership periods, which decide who could read what."""

    open_from: float = -math.inf
    """Members can read what was said from this time on, whenever they joined."""
    presence: dict[UserId, list[Period]] = field(default_factory=dict)

    def readable_by(self, user: UserId) -> list[Period]:
        shared = [Period(self.open_from)] if self.open_from < math.inf else []
        return merge([*shared, *self.presence.get(user, ())])


# Rooms


def readable_periods(tx: Tx, settings: Settings, room: RoomId) -> dict[RoomId, Sequence[Period]]:
    """Return, for each room, the periods whose messages everyone in `room` could read there."""
    bot = settings.matrix.user_id
    audience = {user for (user,) in tx.all(_AUDIENCE, room, bot)}
    others = _rooms_joined_by_all(tx, room, bot) if _is_closed(tx, settings, room, audience) else ()
    found: dict[RoomId, Sequence[Period]] = {}
    histories = _histories(tx, {room, *others}, room, bot)
    for source, history in histories.items():
        if history.open_from == -math.inf:
            found[source] = ALWAYS
        elif periods := reduce(intersect, map(history.readable_by, audience), list(ALWAYS)):
            found[source] = periods
    # Everyone may have left the old version of an upgraded room, so `carry_over` stored who could
    # read it under the new room. Apply those rights to the old room's messages.
    for new, old, moved_at in _upgrades(tx):
        inherited = intersect(found.get(new, ()), [Period(-math.inf, moved_at)])
        if periods := merge([*found.get(old, ()), *inherited]):
            found[old] = periods
    return found


def earlier_versions(tx: Tx, room: RoomId) -> list[RoomId]:
    versions = [room]
    for new, old, _ in _upgrades(tx):
        if new in versions:
            versions.append(old)
    return versions[1:]


def _upgrades(tx: Tx) -> list[_Upgrade]:
    """Return the upgrades that `carry_over` has handled, the latest first."""
    rows = tx.all(
        "SELECT h.room_id, h.parent, p.ended FROM memory_presence p"
        " JOIN heirs h ON h.room_id = p.room_id"
        " WHERE p.user_id = ? AND h.is_upgrade = 1 ORDER BY p.ended DESC",
        _MOVE,
    )
    return [_Upgrade(*row) for row in rows]


def _is_closed(tx: Tx, settings: Settings, room_id: RoomId, audience: Collection[UserId]) -> bool:
    """Whether the room's member list really shows who can read it."""
    room = Room(tx, room_id)
    return (
        bool(audience)
        and room.state("m.room.join_rules").get("join_rule") == "invite"
        and room.state(membership_history.VISIBILITY).get("history_visibility") != "world_readable"
        and not room.bridged
        and not any(listed(user, settings.access.bridges) for user in audience)
    )


def _rooms_joined_by_all(tx: Tx, room: RoomId, bot: UserId) -> set[RoomId]:
    # Rooms that the bot has left are skipped, since what it last saw there may be out of date.
    rows = tx.all(
        "SELECT s.room_id FROM room_state s JOIN rooms r ON r.room_id = s.room_id"
        f" WHERE s.type = '{membership_history.MEMBER}' AND s.state_key IN ({_AUDIENCE})"
        " AND s.membership = 'join' AND r.membership = 'join' GROUP BY s.room_id"
        f" HAVING COUNT(*) = (SELECT COUNT(*) FROM ({_AUDIENCE}) AS audience)",
        *(room, bot, room, bot),
    )
    return {source for (source,) in rows}


def _histories(
    tx: Tx, rooms: Collection[RoomId], audience_room: RoomId, bot: UserId
) -> dict[RoomId, _History]:
    histories = {room: _History() for room in rooms}
    sql = "SELECT room_id, hidden_until FROM memory_hidden_history WHERE room_id IN ({})"
    for room, hidden_until in select_in(tx, sql, rooms):
        histories[room].open_from = hidden_until
    sql = "SELECT room_id, type, content FROM room_state WHERE type IN (?, ?) AND room_id IN ({})"
    for room, kind, content in select_in(
        tx, sql, rooms, membership_history.VISIBILITY, "m.room.encryption"
    ):
        setting = json.loads(content).get("history_visibility")
        if (
            kind != membership_history.VISIBILITY
            or setting not in membership_history.SHARED_HISTORY
        ):
            histories[room].open_from = math.inf
    hidden = [room for room, history in histories.items() if history.open_from > -math.inf]
    sql = "SELECT room_id, user_id, began, ended FROM memory_presence"
    sql += f" WHERE user_id IN ({_AUDIENCE}) AND room_id IN ({{}})"
    for room, user, began, ended in select_in(tx, sql, hidden, audience_room, bot):
        period = Period(began, math.inf if ended is None else ended)
        histories[room].presence.setdefault(user, []).append(period)
    return histories


def carry_over(tx: Tx, bot: UserId, old: RoomId, new: RoomId) -> None:
    """Copy the read rights of `old` to its upgrade `new`.

    A message that has moved to `new` is then visible only to people who could read it in `old`.
    """
    if tx.one("SELECT 1 FROM memory_presence WHERE user_id = ? AND room_id = ?", _MOVE, new):
        return
    history, until_now = _histories(tx, [old], old, bot)[old], [Period(-math.inf, tx.now)]
    membership_history.hide_until(tx, new, tx.now)
    # Joining the new room before the move gives no right to read the old room's messages.
    tx.execute("DELETE FROM memory_presence WHERE room_id = ? AND ended IS NOT NULL", new)
    tx.execute("UPDATE memory_presence SET began = ?, estimated = 0 WHERE room_id = ?", tx.now, new)
    for user in Room(tx, old).members(["join"]):
        for period in intersect(history.readable_by(user), until_now):
            membership_history.add_past_period(tx, new, user, period)
    membership_history.add_past_period(tx, new, _MOVE, until_now[0])


# Scopes


def automatic_scope(periods: Mapping[RoomId, Sequence[Period]], modes: Modes) -> Scope:
    """Narrow `periods` to the rooms and threads whose memory is not off."""
    threads: dict[bool, dict[RoomId, set[EventId]]] = {True: {}, False: {}}
    for key, mode in modes.chosen.items():
        name, _, thread = key.partition("\r")
        room = RoomId(name)
        is_off = mode is Mode.OFF
        if thread and is_off != (modes.of(room) is Mode.OFF):
            threads[is_off].setdefault(room, set()).add(EventId(thread))
    hidden, only = threads[True], threads[False]
    kept = {r: p for r, p in periods.items() if r in only or modes.of(r) is not Mode.OFF}
    return Scope(kept, hidden_threads=hidden, only_threads=only)


def recall_scope(
    tx: Tx, settings: Settings, room: RoomId, indexed: Collection[RoomId], allowed: RoomTest
) -> Scope:
    """Return what a search on request may see. `allowed` limits the rooms further.

    Archives are included whatever the memory mode. A legacy archive is visible to all current
    members of its room, which was the rule when such archives were written.
    """
    bot = settings.matrix.user_id
    periods = {r: p for r, p in readable_periods(tx, settings, room).items() if allowed(r)}
    legacy = {r for r in indexed if r != NO_ROOM and allowed(r) and may_read(tx, bot, room, r)}
    unfiled = set()
    if NO_ROOM in indexed:
        for path, places in archive_pointers(tx, settings).items():
            if any(allowed(place) and may_read(tx, bot, room, place) for place, _ in places):
                unfiled.add(path)
    return Scope(periods, legacy, unfiled)


def archive_pointers(tx: Tx, settings: Settings) -> dict[str, list[tuple[RoomId, str]]]:
    """Map each archive's path to the places where its conversation continues.

    The places come from room state that a trusted user wrote. Each is a room and a thread's root,
    which is empty for a segment. Folded threads are listed before segments.
    """
    pointers = defaultdict(list)
    for kind in (FOLD, LIFECYCLE):
        sql = "SELECT room_id, state_key, sender, content FROM room_state WHERE type = ?"
        for room, key, sender, content in tx.all(sql, kind):
            path = json.loads(content).get("vault")
            if isinstance(path, str) and is_trusted_writer(settings, sender):
                pointers[path].append((room, key))
    return pointers
