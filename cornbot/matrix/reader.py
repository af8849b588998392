"""Reading a room's past from the homeserver."""

import json
import logging
from collections.abc import AsyncGenerator, AsyncIterator

from cornbot.core.errors import MatrixError
from cornbot.core.ids import EventId, Json, RoomId, UserId
from cornbot.matrix import events
from cornbot.matrix.client import Client, Query
from cornbot.matrix.crypto import Crypto, Undecryptable
from cornbot.matrix.events import Edit, Event, Message, Sealed
from cornbot.matrix.shapes import objects

log = logging.getLogger(__name__)
_PAGE = 100
_MOST_PAGES = 50
_MESSAGES = json.dumps({"types": ["m.room.message", "m.room.encrypted"]})


class Reader:
    """Each request is tried once, and raises MatrixError."""

    def __init__(self, client: Client, crypto: Crypto) -> None:
        self._client = client
        self._crypto = crypto

    async def event(self, room: RoomId, event_id: EventId) -> Event | None:
        """Decrypted and in its edited form, or None where the bot may not see it."""
        raw = await self._raw(room, event_id)
        return await self._current(room, raw) if raw else None

    async def before(self, room: RoomId, event_id: EventId) -> list[Event]:
        """The few events ahead of one, newest first."""
        query: Query = {"limit": 20, "filter": _MESSAGES}
        around = await self._client.request("GET", "rooms", room, "context", event_id, query=query)
        found = [await self._current(room, raw) for raw in objects(around.get("events_before"))]
        return [event for event in found if event]

    async def history(self, room: RoomId, thread: EventId | None) -> AsyncGenerator[Event]:
        """Messages in their edited form, newest first. It may hold other threads' too."""
        if thread:
            try:
                path = ("rooms", room, "relations", thread, "m.thread")
                async for raw in self._pages(path, {}, "next_batch", "client/v1"):
                    if event := await self._current(room, raw):
                        yield event
                return
            except MatrixError as error:
                # A server without /relations is read the long way.
                if error.status not in (400, 404, 405) or error.errcode == "M_NOT_FOUND":
                    raise
        edits: dict[tuple[EventId, UserId], Edit] = {}
        async for raw in self._pages(("rooms", room, "messages"), {"filter": _MESSAGES}, "end"):
            event = await self._open(room, raw)
            if isinstance(event, Edit):
                edits.setdefault((event.target, event.sender), event)
            elif isinstance(event, Message):
                edit = edits.pop((event.id, event.sender), None)
                yield events.with_edit(event, edit) if edit else event
            elif event:
                yield event
            if event and event.id == thread:
                return

    async def _pages(
        self, path: tuple[str, ...], query: Query, cursor: str, api: str = "client/v3"
    ) -> AsyncIterator[Json]:
        token = None
        for _ in range(_MOST_PAGES):
            asked = {**query, "dir": "b", "limit": _PAGE, "from": token}
            page = await self._client.request("GET", *path, query=asked, api=api)
            for raw in objects(page.get("chunk")):
                yield raw
            if page.get(cursor) in (None, token):
                return
            token = page[cursor]

    async def _raw(self, room: RoomId, event_id: EventId) -> Json | None:
        try:
            return await self._client.request("GET", "rooms", room, "event", event_id)
        except MatrixError as error:
            if error.passing:
                raise
            return None

    async def _current(self, room: RoomId, raw: Json) -> Event | None:
        message = await self._open(room, raw)
        if not isinstance(message, Message):
            return message
        newest: Json | None = events.bundled_edit(raw)
        # Not every server bundles the whole edit, or any.
        if newest and "content" not in newest and isinstance(newest.get("event_id"), str):
            newest = await self._raw(room, newest["event_id"])
        bundled = await self._open(room, newest) if newest else None
        if isinstance(bundled, Edit) and bundled.sender == message.sender:
            return events.with_edit(message, bundled)
        if bundled or (message.mark and not message.mark.final):
            return await self._search_edits(room, message)
        return message

    async def _search_edits(self, room: RoomId, message: Message) -> Message:
        path = ("rooms", room, "relations", message.id, "m.replace")
        try:
            async for candidate in self._pages(path, {}, "next_batch", "client/v1"):
                edit = await self._open(room, candidate)
                if isinstance(edit, Edit) and edit.sender == message.sender:
                    return events.with_edit(message, edit)
        except MatrixError as error:
            if error.transient:
                raise
        return message

    async def _open(self, room: RoomId, raw: Json) -> Event | None:
        try:
            event = events.parse(room, raw)
            if isinstance(event, Sealed):
                return events.parse(room, await self._crypto.decrypt(room, raw))
        except Undecryptable as failure:
            # The key may well be in the backup, once the server answers again.
            if failure.outage:
                raise failure.outage from None
        except events.Malformed as error:
            log.warning("Skipped an event in the history of %s: %s", room, error)
            return None
        return event
