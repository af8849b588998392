"""Page backwards through a room's events or an event's relations, on any homeserver.

Homeservers disagree about page tokens and about where a list ends. docs/homeservers.md has the
differences. The functions here hide them, and raise MatrixError when a request fails.
"""

import json
from collections.abc import AsyncGenerator, Awaitable, Callable

from cornbot.core.ids import EventId, Json, RoomId
from cornbot.core.json_access import objects, text_at
from cornbot.matrix.client import Client, Query

PAGE_SIZE = 100
MAX_PAGES = 50


async def room_pages(
    get_messages: Callable[[Query], Awaitable[Json]], only: Json | None, pages: int = MAX_PAGES
) -> AsyncGenerator[list[Json]]:
    """Yield pages of a room's events, newest first. `get_messages` requests its /messages.

    The filter `only` saves traffic. Events that it does not match may be yielded all the same.
    """
    token = None
    for _ in range(pages):
        chosen = json.dumps(only) if only else None
        page = await get_messages({"dir": "b", "limit": PAGE_SIZE, "filter": chosen, "from": token})
        chunk, end = objects(page.get("chunk")), text_at(page, "end")
        yield chunk
        if any(raw.get("type") == "m.room.create" and raw.get("state_key") == "" for raw in chunk):
            return
        if end not in ("", token):
            token = end
        elif only and not chunk:
            # Dendrite applies the filter after the limit, and gives no token if that leaves the
            # page empty. Request the page again without the filter.
            only = None
        else:
            return


def room_reader(client: Client, room: RoomId) -> Callable[[Query], Awaitable[Json]]:
    """Return a `get_messages` function for `room_pages`. Its requests are not retried."""
    return lambda query: client.request("GET", "rooms", room, "messages", query=query)


async def relation_pages(
    client: Client, room: RoomId, parent: EventId, rel_type: str
) -> AsyncGenerator[list[Json]]:
    """Yield pages of the events that relate to `parent`, newest first, each event once."""
    path = ("rooms", room, "relations", parent, rel_type)
    token, seen, overlapping = None, set[str](), False
    for _ in range(MAX_PAGES):
        query: Query = {"dir": "b", "limit": PAGE_SIZE, "from": token}
        page = await client.request("GET", *path, query=query, api="client/v1")
        chunk = {text_at(raw, "event_id"): raw for raw in objects(page.get("chunk"))}
        overlapping = overlapping or not seen.isdisjoint(chunk)
        yield [raw for event_id, raw in chunk.items() if event_id not in seen]
        seen.update(chunk)
        following = text_at(page, "next_batch")
        if following and overlapping and chunk:
            # Continuwuity's token advances by only one event. Get a token for the oldest event of
            # this page from /context instead.
            around = await client.request(
                "GET", "rooms", room, "context", list(chunk)[-1], query={"limit": 0}
            )
            following = text_at(around, "start") or following
        if following in ("", token):
            return
        token = following
