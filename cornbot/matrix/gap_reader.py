"""Read the events that a /sync answer left out.

A gap is paged backwards until events appear whose ids are stored. The `to` parameter is never
used: some servers ignore a sync token there, some leave out the first event after it, and
Synapse hides whatever it fetched late from another server.

The first stored id does not always mark the end of the gap. While two servers cannot reach each
other, each adds events to the room on its own, and /messages later interleaves the events that the
bot knows with those that it does not. The events of any one server are always in order, though. So
paging continues until it has reached a known event from every server that has new ones.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from cornbot.core.errors import MatrixError
from cornbot.core.ids import Json, RoomId
from cornbot.core.json_access import objects, section, text_at
from cornbot.db import outbox, seen_events
from cornbot.db.interface import Database
from cornbot.db.seen_events import Seen
from cornbot.matrix import sync_room_updates
from cornbot.matrix.client import Client, Query
from cornbot.matrix.event_metadata import read_metadata
from cornbot.matrix.sync_room_updates import Timing

log = logging.getLogger(__name__)
_PAGE_SIZE = 500
_PAGE_TIMEOUT_S = 30
_MAX_OLD_EVENTS = 1000
_MAX_PASSES = 100
_MAX_PULLED = 10


@dataclass(frozen=True, slots=True)
class Gap:
    """The place in a room where events are missing.

    Gaps are stored in the database as JSON, so the fields must not be renamed.
    """

    start: str
    """The token to page backwards from."""
    opened_at: float
    """When the gap was found. Events that the bot stored before then are older than the gap."""
    origins: Sequence[str] = ()
    """The servers whose events follow the gap."""
    just_joined: bool = False
    federated: bool = False


class GapScanner:
    """Decides, page by page, which events belong to a gap and where it ends."""

    def __init__(self, gap: Gap, timing: Timing, answered: Iterable[str] = ()) -> None:
        self.found: list[Json] = []
        """Newest first."""
        self._gap = gap
        self._timing = timing
        self._answered = set(answered)
        self._open_origins = set(gap.origins)
        self._visited: set[str] = set()
        self._old_events = 0
        self._met_known = False

    def read(self, page: Sequence[Json], stored: Mapping[str, Seen]) -> bool:
        """Take the next page, newest event first. Return True if no further page is needed."""
        for raw in page:
            event = text_at(raw, "event_id")
            if event in self._visited:
                continue
            self._visited.add(event)
            if self._gap.just_joined:
                self._take_after_join(raw)
            elif self._ends_gap(raw, stored.get(event)):
                return True
            else:
                self._take(raw, stored.get(event))
        if self._old_events > _MAX_OLD_EVENTS:
            return True
        if self._gap.just_joined:
            return any(sync_room_updates.is_beginning(raw, self._timing.bot) for raw in page)
        return self._met_known and not self._open_origins

    def _take_after_join(self, raw: Json) -> None:
        # Keep events that were seen before too, since they show where the bot's invitation was.
        self.found.append(raw)
        joins = sync_room_updates.membership(raw, self._timing.bot) == "join"
        self._old_events += bool(self._old_events or joins or self._is_too_old(raw))

    def _ends_gap(self, raw: Json, stored: Seen | None) -> bool:
        if stored:
            return stored.boundary
        # Earlier versions did not store event ids, so an answered event also ends the gap.
        answered = text_at(raw, "event_id") in self._answered
        return answered or sync_room_updates.is_beginning(raw, self._timing.bot)

    def _take(self, raw: Json, stored: Seen | None) -> None:
        known = stored is not None and stored.at < self._gap.opened_at
        self._old_events += known or self._is_too_old(raw)
        if stored is None:
            self.found.append(raw)
        if raw.get("sender") == self._timing.bot:
            if known and (metadata := read_metadata(section(raw, "content"))):
                self._answered.update(metadata.inputs)
        elif known:
            self._met_known = True
            self._open_origins.discard(sync_room_updates.origin(raw))
        else:
            self._open_origins.add(sync_room_updates.origin(raw))

    def _is_too_old(self, raw: Json) -> bool:
        return self._timing.age_s(raw) > self._timing.oldest_age_s


async def read_gap(
    client: Client, db: Database, room: RoomId, gap: Gap, timing: Timing
) -> list[Json]:
    """Return the gap's events, oldest first. Raises MatrixError if a later attempt may succeed."""
    found = await _page_back(client, db, room, gap, timing)
    # For each request, a homeserver fetches a limited number of events from other servers, and does
    # not say that more are missing. So read the gap again until no more events appear.
    for _ in range(_MAX_PASSES if gap.federated and found else 0):
        again = await _page_back(client, db, room, gap, timing)
        if len(again) <= len(found):
            break
        found = again
    return found


async def pull_concurrent(client: Client, room: RoomId, joined_at_ms: int) -> None:
    """Have the homeserver fetch what was written on another server while the bot was joining.

    The other server does not send such an event, because the bot was not yet a member when it was
    written. But when a homeserver is asked for an event newer than any that it has, it asks the
    other servers and stores what they return. /messages then lists the event.

    Do not also ask for the event before the join. That is usually the invitation, which Synapse can
    fail to fetch in this way, and it then refuses to fetch the messages that follow the invitation.
    """
    newest = joined_at_ms
    # The answer is 404 when there is nothing newer, and from servers that lack the endpoint.
    with suppress(MatrixError):
        for _ in range(_MAX_PULLED):
            query: Query = {"dir": "f", "ts": newest + 1}
            found = await client.request(
                "GET", "rooms", room, "timestamp_to_event", query=query, api="client/v1", timeout=5
            )
            stamp = found.get("origin_server_ts")
            if not isinstance(stamp, int) or stamp <= newest:
                return
            newest = stamp


async def _page_back(
    client: Client, db: Database, room: RoomId, gap: Gap, timing: Timing
) -> list[Json]:
    queued = map(read_metadata, await db.read(partial(outbox.unsent_contents, room=room)))
    scanner = GapScanner(
        gap, timing, (event for metadata in queued if metadata for event in metadata.inputs)
    )
    token, used = gap.start, set[str]()
    while token and token not in used:
        used.add(token)
        query: Query = {"dir": "b", "from": token, "limit": _PAGE_SIZE}
        try:
            page = await client.request(
                "GET", "rooms", room, "messages", query=query, timeout=_PAGE_TIMEOUT_S
            )
        except MatrixError as error:
            if error.is_retryable:
                raise
            log.warning("Part of %s cannot be read, and is skipped: %s", room, error)
            break
        chunk = objects(page.get("chunk"))
        ids = [text_at(raw, "event_id") for raw in chunk]
        if scanner.read(chunk, await db.read(partial(seen_events.among, events=ids))):
            break
        token = text_at(page, "end")
    return scanner.found[::-1]
