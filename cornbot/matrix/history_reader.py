"""Read a room's past from the homeserver, decrypted and with edits applied.

A thread is read from /relations, and from the room's timeline where that gives nothing. A
message's newest edit comes from the first of these that can tell:

1. The edit that the server bundled with the message. Tuwunel and Dendrite bundle none, so its
   absence means "not edited" only once this server has been seen to bundle one.
2. The room's timeline, if the message is recent enough. One page covers many messages.
3. A request for that message's own edits.
"""

import asyncio
import json
import logging
from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from cornbot.core.errors import MatrixError
from cornbot.core.ids import EventId, Json, RoomId, UserId
from cornbot.core.json_access import objects, section, text_at
from cornbot.matrix import events
from cornbot.matrix.client import Client, Query
from cornbot.matrix.crypto import Crypto, Undecryptable
from cornbot.matrix.events import Edit, EncryptedEvent, Event, RoomMessage
from cornbot.matrix.pagination import relation_pages, room_pages, room_reader
from cornbot.matrix.room_state import RoomState, StateEntry

log = logging.getLogger(__name__)
_MESSAGES: Json = {"types": [*events.MESSAGE_TYPES, "m.room.encrypted"]}
_ACCESS_STATE = ["m.room.member", "m.room.history_visibility", "m.room.encryption"]
_LOOKUPS_AT_ONCE = 8


class _TimelineEdits:
    """Collects edits while a room's timeline is read backwards from its newest event."""

    def __init__(self, pages: AsyncGenerator[list[Json]]) -> None:
        self._pages = pages
        self._passed: set[str] = set()
        self._edits = defaultdict[str, list[Json]](list)

    async def read_to(self, raw: Json, max_pages: int) -> None:
        for _ in range(max_pages):
            if text_at(raw, "event_id") in self._passed:
                return
            for each in await anext(self._pages, list[Json]()):
                self._passed.add(text_at(each, "event_id"))
                relation = section(each, "content", "m.relates_to")
                if relation.get("rel_type") == "m.replace":
                    self._edits[text_at(relation, "event_id")].append(each)

    def of(self, raw: Json) -> list[Json] | None:
        """Return an event's edits, newest first, or None if the event has not been reached yet."""
        event_id = text_at(raw, "event_id")
        return self._edits.get(event_id, []) if event_id in self._passed else None


class HistoryReader:
    """Fetches past events. No request is retried, so every method may raise MatrixError."""

    def __init__(self, client: Client, crypto: Crypto) -> None:
        self._client = client
        self._crypto = crypto
        self._server_bundles_edits = False

    async def event(self, room: RoomId, event_id: EventId) -> Event | None:
        """Return an event, decrypted and edited, or None if the bot may not see it."""
        raw = await self._fetch_event(room, event_id)
        # Do not rely on the server to check that the event is in the room that was named.
        if not raw or raw.get("room_id", room) != room:
            return None
        return await self._with_newest_edit(room, raw)

    async def state_at(self, room: RoomId, event_id: EventId) -> RoomState | None:
        """Return the state that decides who may read an event, or None if the server refuses."""
        query: Query = {"limit": 0, "filter": json.dumps({"types": _ACCESS_STATE})}
        try:
            path = ("rooms", room, "context", event_id)
            context = await self._client.request("GET", *path, query=query)
        except MatrixError as error:
            if error.is_retryable:
                raise
            return None
        # /context returns the state at the last event in its response. If the server ignored
        # `limit` and returned later events, that state is too new.
        if context.get("events_after") or not context.get("state"):
            return None
        state = {
            (text_at(raw, "type"), text_at(raw, "state_key")): StateEntry(
                UserId(text_at(raw, "sender")), section(raw, "content")
            )
            for raw in objects(context["state"])
        }
        return RoomState(room, state)

    async def before(self, room: RoomId, event_id: EventId) -> list[Event]:
        """Return the few messages just before an event, newest first."""
        query: Query = {"limit": 20, "filter": json.dumps(_MESSAGES)}
        around = await self._client.request("GET", "rooms", room, "context", event_id, query=query)
        raws = objects(around.get("events_before"))
        found = await asyncio.gather(*(self._with_newest_edit(room, raw) for raw in raws))
        return [event for event in found if event]

    async def history(self, room: RoomId, thread: EventId | None) -> AsyncGenerator[Event]:
        """Yield edited messages, newest first. Those of other threads may be among them."""
        yielded = set[EventId]()
        if thread:
            try:
                async with aclosing(self._replies(room, thread)) as replies:
                    async for event in replies:
                        yielded.add(event.id)
                        yield event
                # Continuwuity and Tuwunel list no replies to a root that they backfilled.
                if yielded:
                    return
            except MatrixError as error:
                # The server has no /relations, or hides the thread's root. The replies may still be
                # readable in the room's timeline, so try that below.
                if error.transient:
                    raise
        async with aclosing(self._timeline(room)) as timeline:
            async for event in timeline:
                if event.id not in yielded:
                    yield event
                if event.id == thread:
                    return
        if thread:
            log.info("The start of thread %s is out of reach, so its history is partial", thread)

    async def _replies(self, room: RoomId, root: EventId) -> AsyncGenerator[Event]:
        async with (
            aclosing(relation_pages(self._client, room, root, "m.thread")) as pages,
            aclosing(room_pages(room_reader(self._client, room), _MESSAGES)) as timeline,
        ):
            edits = _TimelineEdits(timeline)
            async for page in pages:
                self._detect_bundling(page)
                if page and not self._server_bundles_edits:
                    # One page of the timeline can show the edits of many messages. Looking them up
                    # message by message takes one round of requests per `_LOOKUPS_AT_ONCE`
                    # messages, so read no more pages than that number of rounds.
                    await edits.read_to(page[-1], len(page) // _LOOKUPS_AT_ONCE)
                for start in range(0, len(page), _LOOKUPS_AT_ONCE):
                    group = page[start : start + _LOOKUPS_AT_ONCE]
                    reading = (self._with_newest_edit(room, raw, edits.of(raw)) for raw in group)
                    for event in filter(None, await asyncio.gather(*reading)):
                        yield event

    async def _timeline(self, room: RoomId) -> AsyncGenerator[Event]:
        edits: dict[tuple[EventId, UserId], Edit] = {}
        async with aclosing(room_pages(room_reader(self._client, room), _MESSAGES)) as pages:
            async for page in pages:
                self._detect_bundling(page)
                for raw in page:
                    if raw.get("type") not in _MESSAGES["types"]:
                        continue
                    event = await self._decrypt_and_parse(room, raw)
                    if isinstance(event, Edit):
                        edits.setdefault((event.target, event.sender), event)
                    elif isinstance(event, RoomMessage):
                        edit = edits.pop((event.id, event.sender), None)
                        yield events.with_edit(event, edit) if edit else event
                    elif event:
                        yield event

    def _detect_bundling(self, raws: Sequence[Json]) -> None:
        if any(events.bundled_edit(raw) for raw in raws):
            self._server_bundles_edits = True

    async def _fetch_event(self, room: RoomId, event_id: EventId) -> Json | None:
        try:
            return await self._client.request("GET", "rooms", room, "event", event_id)
        except MatrixError as error:
            if error.is_retryable:
                raise
            return None

    async def _with_newest_edit(
        self, room: RoomId, raw: Json, known_edits: Sequence[Json] | None = None
    ) -> Event | None:
        self._detect_bundling([raw])
        message = await self._decrypt_and_parse(room, raw)
        if not isinstance(message, RoomMessage):
            return message
        if known_edits is not None:
            return await self._apply_newest(room, message, known_edits) or message
        bundled: Json | None = events.bundled_edit(raw)
        # Older servers bundle only the edit's id.
        if bundled and "content" not in bundled and isinstance(bundled.get("event_id"), str):
            bundled = await self._fetch_event(room, bundled["event_id"])
        if bundled and (edited := await self._apply_newest(room, message, [bundled])):
            return edited
        is_draft = message.metadata and not message.metadata.final
        if bundled or is_draft or not self._server_bundles_edits:
            return await self._search_edits(room, message)
        return message

    async def _search_edits(self, room: RoomId, message: RoomMessage) -> RoomMessage:
        try:
            async with aclosing(
                relation_pages(self._client, room, message.id, "m.replace")
            ) as pages:
                async for page in pages:
                    if edited := await self._apply_newest(room, message, page):
                        return edited
        except MatrixError as error:
            if error.transient:
                raise
        return message

    async def _apply_newest(
        self, room: RoomId, message: RoomMessage, newest_first: Sequence[Json]
    ) -> RoomMessage | None:
        """Apply the first valid edit in `newest_first`. Return None if there is no valid edit."""
        for raw in newest_first:
            edit = await self._decrypt_and_parse(room, raw)
            # Continuwuity also lists the edits of the message's replies.
            if not isinstance(edit, Edit) or edit.target != message.id:
                continue
            if edit.sender == message.sender:
                return events.with_edit(message, edit)
        return None

    async def _decrypt_and_parse(self, room: RoomId, raw: Json) -> Event | None:
        try:
            event = events.parse(room, raw)
            if isinstance(event, EncryptedEvent):
                return events.parse(room, await self._crypto.decrypt(room, raw))
        except Undecryptable as failure:
            # The key may well be in the backup, once the server answers again.
            if failure.outage:
                raise failure.outage from None
        except events.Malformed as error:
            log.warning("Skipped an event in the history of %s: %s", room, error)
            return None
        return event
