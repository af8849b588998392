"""Create rooms, invite users, read and change room state, and post and find notices.

These requests go directly to the homeserver, and not through the outbox.
"""

import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from cornbot.core.errors import MatrixError
from cornbot.core.ids import EventId, Json, RoomId, UserId, derived_id, server_of
from cornbot.core.json_access import list_at, section, text_at
from cornbot.core.retry import retrying
from cornbot.matrix import event_metadata, outgoing_content
from cornbot.matrix.client import Client, Query
from cornbot.matrix.crypto import Crypto
from cornbot.matrix.crypto.types import MEGOLM
from cornbot.matrix.events import MESSAGE_TYPES
from cornbot.matrix.find_sent_event import find_own_event
from cornbot.matrix.pagination import room_pages
from cornbot.matrix.render import render
from cornbot.matrix.room_state import RoomState, creators_have_unlimited_power
from cornbot.matrix.room_state_requests import fetch_room_state

log = logging.getLogger(__name__)
T = TypeVar("T")

OPERATION = "ai.cornball.operation"
"""The content key that holds an operation id, by which a room or a notice is found again."""
_SEGMENT_LINE = re.compile(r"^Segment: (!\S+)\s*$", re.M)
_MESSAGE_TYPES = [*MESSAGE_TYPES, "m.room.encrypted"]
_ATTEMPTS = 4
_LONGEST_WAIT_S = 15
# By default, Synapse refuses to create a room with more invitations than this.
_INVITED_AT_CREATION = 10
# How often, and how far apart, a half-created room is read again before it is given up.
_CREATION_CHECKS = 15
_CREATION_PAUSE_S = 2


@dataclass(frozen=True, slots=True)
class InviteResult:
    """The outcome of inviting several people to a room."""

    room: RoomState
    """The room's state afterwards."""
    unreachable: list[UserId]
    """Those who are not invited because their server did not answer. It may answer later."""


async def _no_wait() -> None:
    pass


class RoomAdmin:
    """Administers rooms for work that is repeated until it succeeds, such as folding.

    A request is tried a few times, and then raises MatrixError. Creating a room and sending a
    notice take an operation id, so that a later attempt can find out whether they happened.
    """

    def __init__(
        self, client: Client, crypto: Crypto, before_write: Callable[[], Awaitable[None]] = _no_wait
    ) -> None:
        """`before_write` is awaited before each change, so that answers can be sent first.

        Changes and answers count towards the same rate limit on the homeserver.
        """
        self.user_id = client.user_id
        self._client = client
        self._crypto = crypto
        self._before_write = before_write

    async def joined_rooms(self) -> list[RoomId]:
        return list(list_at(await self._call("GET", "joined_rooms"), "joined_rooms"))

    async def get_state(self, room: RoomId, kind: str) -> Json:
        """Return the content of a state event, or an empty dict if there is none."""
        return await self._with_retry(lambda: self.get_state_once(room, kind, "", 60)) or {}

    async def get_state_once(
        self, room: RoomId, kind: str, key: str, timeout: float
    ) -> Json | None:
        """Return the content of a state event, or None if there is none. Never retried."""
        try:
            path = ("rooms", room, "state", kind, key)
            return await self._client.request("GET", *path, timeout=timeout)
        except MatrixError as error:
            if error.is_not_found:
                return None
            raise

    async def get_room_state(self, room: RoomId) -> RoomState:
        return await self._with_retry(lambda: fetch_room_state(self._client, room))

    async def find_created_room(self, operation: str) -> RoomId | None:
        """Return the room that `create` made for this operation, if the server finished it.

        A server that stops during the request can leave a room with nothing but its creator: no
        name, no power levels and no encryption. The bot leaves such a room.
        """
        for room in await self.joined_rooms():
            if (await self.get_state(room, "m.room.create")).get(OPERATION) != operation:
                continue
            found = await self.get_room_state(room)
            if found.get("m.room.create").sender != self.user_id:
                continue
            if await self._wait_until_set_up(found):
                return room
            log.warning("Leaving %s, because the homeserver never finished creating it", room)
            await self._call("POST", "rooms", room, "leave", body={})
        return None

    async def _wait_until_set_up(self, room: RoomState) -> bool:
        """Return whether a new room gets its settings. The server may still be working on them."""
        for _ in range(_CREATION_CHECKS):
            # Synapse stores the power levels together with the rest of the initial state.
            if room.get("m.room.power_levels").content:
                return True
            await self._client.clock.sleep(_CREATION_PAUSE_S)
            room = await self.get_room_state(room.id)
        return bool(room.get("m.room.power_levels").content)

    async def create(
        self,
        operation: str,
        name: str,
        people: Mapping[UserId, int],
        *,
        state: Mapping[str, Json],
        creation: Json,
        encrypted: bool = False,
    ) -> RoomId:
        """Create a private room. `people` maps the users to invite to their power levels.

        Call `find_created_room` before repeating this. Call `invite` afterwards, because only the
        first few people are invited here.
        """
        offered = await self._call("GET", "capabilities")
        version = text_at(offered, "capabilities", "m.room_versions", "default")
        power = {user: min(level, 100) for user, level in people.items()}
        if not creators_have_unlimited_power(version):
            power[self.user_id] = 100
        # People who are invited later must not be able to read the earlier conversations.
        state = {"m.room.history_visibility": {"history_visibility": "invited"}, **state}
        if encrypted:
            state = {"m.room.encryption": {"algorithm": MEGOLM}, **state}
        body = {
            "preset": "private_chat",
            "name": name,
            "invite": sorted(people)[:_INVITED_AT_CREATION],
            "creation_content": {OPERATION: operation, **creation},
            "power_level_content_override": {"users": power},
            "initial_state": [{"type": t, "state_key": "", "content": c} for t, c in state.items()],
            **({"room_version": version} if version else {}),
        }
        return RoomId(text_at(await self._call("POST", "createRoom", body=body), "room_id"))

    async def invite(self, room: RoomState, people: Iterable[UserId]) -> InviteResult:
        """Invite those who are not yet joined, invited or banned."""
        missing = sorted(set(people) - room.members("join", "invite", "ban"))
        unreachable = []
        for user in missing:
            try:
                await self._call("POST", "rooms", room.id, "invite", body={"user_id": user})
            except MatrixError as error:
                # One person's server may be down, which must not hold up the others' invitations.
                if server_of(user) != server_of(self.user_id) and error.status >= 500:
                    unreachable.append(user)
                elif error.is_retryable:
                    raise
                log.warning("Could not invite %s to %s: %s", user, room.id, error)
        return InviteResult(await self.get_room_state(room.id) if missing else room, unreachable)

    async def join(self, room: RoomId, via: str) -> None:
        await self._call("POST", "join", room, query={"via": via, "server_name": via})

    async def put_state(self, room: RoomId, kind: str, content: Json, key: str = "") -> None:
        await self._call("PUT", "rooms", room, "state", kind, key, body=content)

    async def redact(self, room: RoomId, event: EventId) -> None:
        await self._call(
            "PUT", "rooms", room, "redact", event, derived_id("redact", event), body={}
        )

    async def send_notice(self, room: RoomState, operation: str, markdown: str) -> EventId:
        """Post a notice. Call `find_notices` before repeating this: servers forget txn ids."""
        kind, content = "m.room.message", {"msgtype": "m.notice", **render(markdown)}
        if room.bridged:
            content = outgoing_content.for_bridge(content)
        if recipients := room.key_recipients():
            content = await self._crypto.encrypt(room.id, kind, content, recipients)
            kind = "m.room.encrypted"
        # The operation id is not encrypted, so that the notice is found even if the keys are lost.
        content[OPERATION] = operation
        client, began, tried = self._client, self._client.clock.now(), False

        async def send_once() -> EventId:
            nonlocal tried
            if tried and (
                found := await find_own_event(client, room.id, (OPERATION,), operation, began)
            ):
                return found
            tried, path = True, ("rooms", room.id, "send", kind, operation)
            sent = await client.request("PUT", *path, body=content, timeout=60)
            return EventId(text_at(sent, "event_id"))

        await self._before_write()
        return await self._with_retry(send_once)

    async def find_notices(
        self, room: RoomId, senders: Sequence[str], pages: int
    ) -> dict[str, EventId]:
        """Return these senders' recent notices, by operation id and by the segment they name."""
        found = {}
        async for event in self._history(room, {"senders": list(senders)}, pages):
            content = section(event, "content")
            if text_at(event, "sender") in senders and "m.relates_to" not in content:
                body = text_at(content, "body") if _is_notice(content) else ""
                for name in (text_at(content, OPERATION), *_SEGMENT_LINE.findall(body)[-1:]):
                    found[name] = EventId(text_at(event, "event_id"))
        return found

    async def idle_seconds(self, room: RoomId) -> float | None:
        """Return the seconds since a person last wrote in the room, or None if nobody has."""
        async for event in self._history(room, {"not_senders": [self.user_id]}, 1000):
            is_person = not _is_notice(section(event, "content"))
            if is_person and text_at(event, "sender") != self.user_id:
                # Prefer `age`, which is right even if the server's clock differs from ours.
                age, sent = section(event, "unsigned").get("age"), event.get("origin_server_ts")
                if isinstance(age, int):
                    return age / 1000
                if isinstance(sent, int):
                    return self._client.clock.now() - sent / 1000
        return None

    async def _history(self, room: RoomId, only: Json, pages: int) -> AsyncIterator[Json]:
        def get_messages(query: Query) -> Awaitable[Json]:
            return self._call("GET", "rooms", room, "messages", query=query)

        async for page in room_pages(get_messages, {"types": _MESSAGE_TYPES, **only}, pages):
            for event in page:
                if text_at(event, "type") in _MESSAGE_TYPES:
                    yield event

    async def _call(
        self, method: str, *path: str, body: Json | None = None, query: Query | None = None
    ) -> Json:
        if method != "GET":
            await self._before_write()
        return await self._with_retry(
            lambda: self._client.request(method, *path, body=body, query=query, timeout=60),
            repeatable=method != "POST",
        )

    async def _with_retry(self, request: Callable[[], Awaitable[T]], repeatable: bool = True) -> T:
        async def attempt() -> T:
            return await request()

        def should_retry(error: BaseException) -> bool:
            if not isinstance(error, MatrixError) or (error.retry_after or 0) > _LONGEST_WAIT_S:
                return False
            # Only a 429 proves that the request had no effect, so it is always safe to retry.
            return error.status == 429 or (repeatable and error.is_retryable)

        return await retrying(self._client.clock, attempts=_ATTEMPTS, when=should_retry)(attempt)


def _is_notice(content: Json) -> bool:
    return content.get("msgtype") == "m.notice" or content.get(event_metadata.NOTICE) is True
