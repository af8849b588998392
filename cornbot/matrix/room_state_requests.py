"""Fetch a room's whole state from the homeserver."""

import json
from contextlib import suppress

from cornbot.core.errors import MatrixError
from cornbot.core.ids import EventId, Json, RoomId, UserId
from cornbot.core.json_access import objects, section, text_at
from cornbot.matrix.client import Client
from cornbot.matrix.room_state import RoomState, StateEntry


async def fetch_state_events(client: Client, room: RoomId) -> dict[tuple[str, str], Json]:
    """Fetch a room's current state events in one request, which is not retried.

    They are keyed by (type, state key). Raises MatrixError.
    """
    events = None
    async with client.exchange("GET", "rooms", room, "state") as response:
        with suppress(ValueError, RecursionError):
            events = json.loads(await response.read())
    found = {(text_at(raw, "type"), text_at(raw, "state_key")): raw for raw in objects(events)}
    if ("m.room.create", "") not in found:
        raise MatrixError(f"The homeserver gave no state for {room}.")
    return found


async def fetch_room_state(client: Client, room: RoomId) -> RoomState:
    """Like `fetch_state_events`, but return the state in a form that answers questions."""
    state = {
        key: StateEntry(
            UserId(text_at(raw, "sender")),
            section(raw, "content"),
            EventId(text_at(raw, "event_id")),
        )
        for key, raw in (await fetch_state_events(client, room)).items()
    }
    return RoomState(room, state)
