"""Send typing notices and read receipts in the background, so that they never delay a turn."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from cornbot.core.clock import Clock
from cornbot.core.errors import MatrixError
from cornbot.core.ids import EventId, Json, RoomId, is_matrix_event
from cornbot.core.supervisor import supervise
from cornbot.matrix.client import Client

log = logging.getLogger(__name__)
# The delay before each update. It is too short for people to notice, and keeps these requests from
# competing with a quick answer.
_DELAY_S = 0.25
_TYPING_MS = 30_000
_RENEW_S = 10
_BETWEEN_RECEIPTS_S = 2


@dataclass(slots=True)
class _Activity:
    """One room's running turns, and the read receipt that is still to be sent."""

    turns: int = 0
    unread: EventId | None = None
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class TypingAndReceipts:
    """Callers only record what is happening. `run` sends it, with one task per active room."""

    def __init__(self, client: Client, clock: Clock) -> None:
        self._client = client
        self._clock = clock
        self._rooms: dict[RoomId, _Activity] = {}
        self._newly_active: asyncio.Queue[RoomId] = asyncio.Queue()

    def mark_read(self, room: RoomId, event: EventId) -> None:
        if is_matrix_event(event):
            self._activity(room).unread = event

    @contextmanager
    def typing(self, room: RoomId) -> Iterator[None]:
        self._activity(room).turns += 1
        try:
            yield
        finally:
            self._activity(room).turns -= 1

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                room = await self._newly_active.get()
                tasks.create_task(supervise(partial(self._update_room, room), self._clock))

    def _activity(self, room: RoomId) -> _Activity:
        if room not in self._rooms:
            self._rooms[room] = _Activity()
            self._newly_active.put_nowait(room)
        self._rooms[room].changed.set()
        return self._rooms[room]

    async def _update_room(self, room: RoomId) -> None:
        """Send typing notices and receipts until the room is idle.

        Each request wakes the client of every member, so as few as possible are sent.
        """
        activity, typing = self._rooms[room], False
        renew_at = receipt_at = 0.0
        while activity.turns or activity.unread or typing:
            await self._clock.sleep(_DELAY_S)
            activity.changed.clear()
            now, busy = self._clock.monotonic(), activity.turns > 0
            if busy != typing or (busy and now >= renew_at):
                typing, renew_at = busy, now + _RENEW_S
                body = {"typing": True, "timeout": _TYPING_MS} if typing else {"typing": False}
                await self._send("PUT", room, "typing", self._client.user_id, body=body)
            if (event := activity.unread) and now >= receipt_at:
                activity.unread, receipt_at = None, now + _BETWEEN_RECEIPTS_S
                await self._send("POST", room, "receipt", "m.read", event, body={})
            if typing and not activity.unread:
                await self._clock.wait(activity.changed, renew_at - now)
        del self._rooms[room]

    async def _send(self, method: str, room: RoomId, *path: str, body: Json) -> None:
        try:
            await self._client.request(method, "rooms", room, *path, body=body, timeout=10)
        except MatrixError as error:
            log.debug("Could not send %s to %s: %s", path[0], room, error)
