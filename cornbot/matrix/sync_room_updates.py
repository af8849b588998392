"""Turn one room's part of a /sync answer into deliveries, without any I/O.

This decides which events are new and which are history, how old each is, and in which order
state is applied. `gap_reader.py` fetches the events that an answer left out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from cornbot.core.ids import Json, RoomId, UserId
from cornbot.core.json_access import objects, section, text_at
from cornbot.db.inbox import Delivery

LATE_AFTER_S = 30
"""An event that reaches the bot later than this was delayed."""
STATE_AFTER = {"use_state_after": True, "org.matrix.msc4222.use_state_after": True}
"""Query parameters that ask for the state as it is after the timeline (Matrix 1.16)."""
_KEYS = (
    "to_device",
    "device_lists",
    "device_one_time_keys_count",
    "device_unused_fallback_key_types",
)
_CLOCK_SKEW_SHARE = 0.1


@dataclass(frozen=True, slots=True)
class Timing:
    """What is needed to date an event. Times are in seconds, on the homeserver's clock."""

    bot: UserId
    now: float | None
    """None if the homeserver has not told its time."""
    oldest_age_s: float
    """Nothing older than this is answered."""
    outages: Sequence[tuple[float, float]] = ()
    """Recent periods in which the bot was down, or could not reach its homeserver."""

    def age_s(self, raw: Json) -> float:
        """Return the event's age, less an allowance for the clock of another server."""
        age, stamp = section(raw, "unsigned").get("age"), _timestamp(raw)
        if type(age) is int and 0 <= age < 2**53:
            seconds = age / 1000
        else:
            seconds = self.now - stamp if self.now and stamp else 0
        if is_remote(raw, self.bot):
            seconds -= self.oldest_age_s * _CLOCK_SKEW_SHARE
        return max(seconds, 0)

    def is_late(self, raw: Json) -> bool:
        """Whether the event was delayed on its way, which exempts it from the rate limits.

        Another server could backdate its events to get that exemption. So an event from another
        server counts as late only if its timestamp falls within an outage that the bot observed.
        """
        if is_remote(raw, self.bot):
            return any(start <= _timestamp(raw) <= end for start, end in self.outages)
        return self.age_s(raw) > LATE_AFTER_S


@dataclass(frozen=True, slots=True)
class RoomUpdate:
    """One room's part of a /sync answer."""

    room: RoomId
    part: Json
    first_sync: bool = False
    just_joined: bool = False
    left: bool = False
    delayed: bool = False
    """Whether it came while the bot was catching up."""

    @property
    def timeline(self) -> list[Json]:
        return objects(section(self.part, "timeline").get("events"))

    @property
    def state_after(self) -> list[Json] | None:
        """The state changes as of the end of the timeline. None if the server lacks that API."""
        for name in ("state_after", "org.matrix.msc4222.state_after"):
            if name in self.part:
                return objects(section(self.part, name).get("events"))
        return None

    @property
    def state(self) -> list[Json]:
        after = self.state_after
        return objects(section(self.part, "state").get("events")) if after is None else after

    @property
    def doubtful_state(self) -> list[Json]:
        """The events of the state section that the timeline does not overrule. They may be old.

        When two events are sent at the same moment, one of them may not know of the other. Without
        `state_after`, Synapse then reports the state as that event saw it: for example, the join
        of someone who has just left.
        """
        if self.state_after is not None or self.first_sync or self.just_joined or self.left:
            return []
        overruled = set(map(_state_key, self.timeline))
        return [raw for raw in self.state if _state_key(raw) not in overruled]

    def with_current_state(self, current: Mapping[tuple[str, str], Json]) -> "RoomUpdate":
        """Return the update with each event of `doubtful_state` replaced by the current one."""
        doubtful = set(map(_state_key, self.doubtful_state))
        events = [raw for raw in self.state if _state_key(raw) not in doubtful]
        events += [raw for key, raw in current.items() if key in doubtful]
        return replace(self, part={**self.part, "state": {"events": events}})

    def gap_start(self, bot: UserId) -> str | None:
        """The token from which missing events are paged, if any may be missing."""
        timeline = section(self.part, "timeline")
        if self.first_sync or self.left or not timeline.get("limited"):
            return None
        if self.just_joined and any(is_beginning(raw, bot) for raw in self.timeline):
            return None
        return text_at(timeline, "prev_batch") or None


def keys_of(answer: Json) -> Json:
    """Return the parts of a /sync answer that concern encryption."""
    return {name: answer[name] for name in _KEYS if name in answer}


def inviter_of(invitation: Json, bot: UserId) -> UserId | None:
    for raw in objects(section(invitation, "invite_state").get("events")):
        if membership(raw, bot) == "invite":
            return UserId(str(raw.get("sender")))
    return None


def membership(raw: Json, user: UserId) -> str:
    """The membership that the event gives to the user, or an empty string."""
    own = raw.get("type") == "m.room.member" and raw.get("state_key") == user
    return text_at(raw, "content", "membership") if own else ""


def is_beginning(raw: Json, bot: UserId) -> bool:
    """Whether nothing before this event can be meant for the bot."""
    creates = raw.get("type") == "m.room.create" and raw.get("state_key") == ""
    return creates or membership(raw, bot) == "invite"


def origin(raw: Json) -> str:
    """The name of the sender's server."""
    return text_at(raw, "sender").partition(":")[2]


def is_remote(raw: Json, bot: UserId) -> bool:
    return origin(raw) != bot.partition(":")[2]


def first_live(timeline: Sequence[Json], bot: UserId) -> int:
    """Return the index of the first event that is not history, in a room that was just joined.

    That is the event after the bot's invitation, or its join if it was not invited.
    """
    start = None
    for index in range(len(timeline) - 1, -1, -1):
        own = membership(timeline[index], bot)
        if own == "invite":
            return index + 1
        if own == "join":
            start = index
        elif own:
            break
    return len(timeline) if start is None else start


def deliveries_of(
    update: RoomUpdate, timing: Timing, gap: Sequence[Json] = (), waited_s: float = 0
) -> list[Delivery]:
    """The deliveries for an update and for the events that were missing before it, oldest first.

    `waited_s` is how long the update was held after the server gave it.
    """
    room, recent = update.room, update.timeline
    whole = [*gap, *recent]
    live_from = first_live(whole, timing.bot) if update.just_joined else 0
    if update.first_sync and not update.left:
        live_from = len(whole)
    invited = any(membership(raw, timing.bot) == "invite" for raw in whole)
    delayed = update.delayed or bool(gap) or waited_s > LATE_AFTER_S

    def delivery(index: int, raw: Json) -> Delivery:
        history = index < live_from
        joins = update.just_joined and membership(raw, timing.bot) == "join"
        return Delivery(
            "state" if "state_key" in raw else "event",
            room,
            raw,
            live=not history,
            delayed=delayed or timing.is_late(raw),
            age_s=timing.age_s(raw) + (waited_s if index >= len(gap) else 0),
            # If the invitation has not been found yet, a gap event that looks like history may turn
            # out to be newer than the invitation. So it is not recorded as seen.
            tracked=invited or not (history and index < len(gap)),
            boundary=history or joins,
        )

    found = [delivery(index, raw) for index, raw in enumerate(whole)]
    missed, synced = found[: len(gap)], found[len(gap) :]
    if update.left:
        synced = [each for each in synced if each.kind == "state"]
    return _merge_state(update, missed, synced)


def _merge_state(
    update: RoomUpdate, missed: list[Delivery], synced: list[Delivery]
) -> list[Delivery]:
    """Put the update's state section in order with the gap's events and the timeline's.

    A timeline also contains state events that were overruled by a concurrent change. So a state
    event is kept only if the server lists its type and key as changed, and the server's own value
    for that state is applied last.
    """
    live = not (update.first_sync or update.just_joined)
    state = [Delivery("state", update.room, raw, live or update.left) for raw in update.state]
    changed = {_state_key(each.raw) for each in state}
    last: list[Delivery] = []
    if update.state_after is None:
        changed |= {_state_key(each.raw) for each in synced}
    else:
        synced = _without_lost_state(synced, changed)
        newest = {_state_key(each.raw): each.raw.get("event_id") for each in synced}
        last = [
            replace(each, live=False)
            for each in state
            if newest.get(_state_key(each.raw)) not in (None, each.raw.get("event_id"))
        ]
        # A message is routed with the state that applied when it was sent, so leave out state that
        # the timeline sets too. A room that is new to the bot needs all of its state first.
        state = [
            replace(each, live=False) if _state_key(each.raw) in newest else each
            for each in state
            if not (live and _state_key(each.raw) in newest)
        ]
    # The state section describes the room at the end of the gap, so it follows the gap's events. A
    # room that was just joined has no earlier state to route those events with, so there the state
    # section is also applied before them.
    before = state if update.just_joined and missed else []
    return [*before, *_without_lost_state(missed, changed), *state, *synced, *last]


def late_deliveries(
    room: RoomId, gap: Sequence[Json], timing: Timing, *, just_joined: bool
) -> list[Delivery]:
    """Return the deliveries for a gap that was read again. Its state events are outdated."""
    return [
        Delivery("event", room, raw, delayed=True, age_s=timing.age_s(raw), tracked=True)
        for raw in gap[first_live(gap, timing.bot) if just_joined else 0 :]
        if "state_key" not in raw
    ]


def _without_lost_state(
    deliveries: list[Delivery], changed: set[tuple[str, str] | None]
) -> list[Delivery]:
    return [each for each in deliveries if each.kind != "state" or _state_key(each.raw) in changed]


def _state_key(raw: Json) -> tuple[str, str] | None:
    return (text_at(raw, "type"), text_at(raw, "state_key")) if "state_key" in raw else None


def _timestamp(raw: Json) -> float:
    stamp = raw.get("origin_server_ts")
    return stamp / 1000 if type(stamp) is int and 0 <= stamp < 2**53 else 0
