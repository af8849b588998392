"""One /sync answer, made whole and sorted into what is new and what is history."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cornbot.core.errors import MatrixError
from cornbot.core.ids import Json, RoomId, UserId
from cornbot.matrix.client import Client
from cornbot.matrix.shapes import objects, section
from cornbot.store.inbox import Delivery

log = logging.getLogger(__name__)
_KEYS = (
    "to_device",
    "device_lists",
    "device_one_time_keys_count",
    "device_unused_fallback_key_types",
)
_PAGE = 500
_HISTORY_SEARCHED = 1000


@dataclass(frozen=True, slots=True)
class Span:
    """The stretch of the sync stream that one answer covers."""

    since: str | None
    delayed: bool
    oldest_age_s: float
    """Nothing older than this is answered."""


def keys_of(answer: Json) -> Json:
    return {name: answer[name] for name in _KEYS if name in answer}


def inviter_of(invitation: Json, bot: UserId) -> UserId:
    for raw in objects(section(invitation, "invite_state").get("events")):
        if _membership(raw, bot) == "invite":
            return UserId(str(raw.get("sender")))
    return UserId("")


def first_live(timeline: Sequence[Json], bot: UserId) -> int:
    """In a room that was just joined, where the events begin that came after the invitation."""
    start = None
    for index in range(len(timeline) - 1, -1, -1):
        membership = _membership(timeline[index], bot)
        if membership == "invite":
            return index + 1
        if membership == "join":
            start = index
        elif membership:
            break
    return len(timeline) if start is None else start


def state_of(room: RoomId, part: Json) -> list[Delivery]:
    """The state changes in a room that the bot has left."""
    raws = [r for name in ("state", "timeline") for r in objects(section(part, name).get("events"))]
    return [Delivery("state", room, raw) for raw in raws if "state_key" in raw]


def gap_in(part: Json, span: Span) -> str | None:
    """The token from which a room's missing events are paged, if any are missing."""
    timeline = section(part, "timeline")
    token = timeline.get("prev_batch")
    return token if span.since and timeline.get("limited") and isinstance(token, str) else None


async def late_deliveries(client: Client, room: RoomId, start: str, span: Span) -> list[Delivery]:
    """The events of a gap that was put off. Its state has been overtaken since."""
    gap = await _page_back(client, room, start, span.since, _too_old(span))
    return [Delivery("event", room, raw, delayed=True) for raw in gap if "state_key" not in raw]


async def deliveries_of(
    client: Client, room: RoomId, part: Json, span: Span, *, just_joined: bool, page: bool
) -> list[Delivery]:
    bot, gap = client.user_id, []
    recent = objects(section(part, "timeline").get("events"))
    if page and (token := gap_in(part, span)):
        if not just_joined:
            gap = await _page_back(client, room, token, span.since, _too_old(span))
        elif not any(_membership(raw, bot) == "invite" for raw in recent):
            gap = await _page_back(client, room, token, None, _reaches_invitation(recent, bot))
    whole = gap + recent
    live_from = first_live(whole, bot) if just_joined else 0
    if span.since is None:
        live_from = len(whole)
    delayed = span.delayed or bool(gap)
    found = [
        Delivery("state" if "state_key" in raw else "event", room, raw, index >= live_from, delayed)
        for index, raw in enumerate(whole)
    ]
    state = [
        Delivery("state", room, raw, span.since is not None and not just_joined)
        for raw in objects(section(part, "state").get("events"))
    ]
    # The state is that at the end of the gap. A new room needs it first, to be understood at all.
    before = state if just_joined and gap else []
    return before + found[: len(gap)] + state + found[len(gap) :]


def _membership(raw: Json, bot: UserId) -> object:
    own = raw.get("type") == "m.room.member" and raw.get("state_key") == bot
    return section(raw, "content").get("membership") if own else None


def _too_old(span: Span) -> Callable[[list[Json]], bool]:
    def enough(newest_first: list[Json]) -> bool:
        marker = newest_first[-_HISTORY_SEARCHED] if len(newest_first) >= _HISTORY_SEARCHED else {}
        age = section(marker, "unsigned").get("age")
        return isinstance(age, int) and age / 1000 > span.oldest_age_s

    return enough


def _reaches_invitation(recent: list[Json], bot: UserId) -> Callable[[list[Json]], bool]:
    def enough(newest_first: list[Json]) -> bool:
        own = [_membership(raw, bot) for raw in (*reversed(recent), *newest_first)]
        searched = len(own) - own.index("join") if "join" in own else 0
        return "invite" in own or searched > _HISTORY_SEARCHED

    return enough


async def _page_back(
    client: Client, room: RoomId, start: str, end: str | None, enough: Callable[[list[Json]], bool]
) -> list[Json]:
    found: list[Json] = []
    while not enough(found):
        query = {"dir": "b", "from": start, "to": end, "limit": _PAGE}
        try:
            page = await client.request("GET", "rooms", room, "messages", query=query, timeout=60)
        except MatrixError as error:
            if error.passing:
                raise
            log.warning("Part of %s cannot be read, and is skipped: %s", room, error)
            break
        found += objects(page.get("chunk"))
        if not isinstance(page.get("end"), str) or page["end"] == start:
            break
        start = page["end"]
    return found[::-1]
