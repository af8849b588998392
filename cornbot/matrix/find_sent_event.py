"""Look in a room's history for an event of the bot's, when the answer to its send was lost."""

from contextlib import aclosing

from cornbot.core.ids import EventId, RoomId
from cornbot.core.json_access import text_at
from cornbot.matrix.client import Client
from cornbot.matrix.pagination import room_pages, room_reader

_CLOCK_SKEW_S = 300


async def find_own_event(
    client: Client, room: RoomId, path: tuple[str, ...], value: str, sent_after: float
) -> EventId | None:
    """Find the event of the bot's whose content has `value` at `path`.

    Call this before repeating a send that may have arrived, since a homeserver can forget the
    transaction id. `sent_after` is the time of the first attempt, and ends the search.
    """
    oldest_ms = (sent_after - _CLOCK_SKEW_S) * 1000
    async with aclosing(room_pages(room_reader(client, room), None)) as pages:
        async for page in pages:
            for raw in page:
                if raw.get("sender") == client.user_id and text_at(raw, "content", *path) == value:
                    return EventId(text_at(raw, "event_id"))
            # Stop only when a whole page is too old, because a single event may come from a server
            # whose clock is wrong.
            stamps = [raw.get("origin_server_ts") for raw in page]
            if page and all(isinstance(stamp, int) and stamp < oldest_ms for stamp in stamps):
                break
    return None
