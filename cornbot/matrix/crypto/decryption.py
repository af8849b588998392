"""Decrypt room events, and check that each comes from the user it claims to.

An event names the Megolm session that encrypted it. The session's key is looked for in memory, in
the store, and then in the key backup. If it is in none of them, it is requested from the sender and
the caller tries again later.

Decrypting proves little by itself, because any member can copy a ciphertext. So there are three
checks:

    1. The key's owner, the user who sent it over Olm, is the event's sender or a listed bridge.
    2. The plaintext names the room that the event is in.
    3. No other event has used the same message index of that session.

With `matrix.signed_devices_only` (strict mode), the device that made the key must also be
cross-signed by its owner.
"""

import asyncio
import logging
from collections.abc import Callable, Collection, Coroutine, Hashable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from vodozemac import InboundGroupSession, MegolmMessage

from cornbot.core.errors import MatrixError
from cornbot.core.ids import Json
from cornbot.core.json_access import section, text_at
from cornbot.core.lru_cache import LruCache
from cornbot.db.encryption import room_keys
from cornbot.db.encryption.room_keys import RoomKey
from cornbot.matrix.client import decode
from cornbot.matrix.crypto.account import Account
from cornbot.matrix.crypto.devices import DeviceLists
from cornbot.matrix.crypto.key_backup import KeyBackup
from cornbot.matrix.crypto.request_missing_keys import KeyRequests
from cornbot.matrix.crypto.room_key_conversion import import_session
from cornbot.matrix.crypto.types import MEGOLM, Device, Undecryptable

log = logging.getLogger(__name__)
T = TypeVar("T")

_SESSIONS_KEPT = 512
_LOOKUP_WAIT_S = 1
# Long enough for a lookup whose result is already cached.
_SHORT_WAIT_S = 0.001
_MAX_OVERDUE = 50
_DAMAGED = "It arrived damaged. Please send it again."
_UNKNOWN_ALGORITHM = "It is encrypted in a way that I do not know. Try another client."
_NOT_THE_OWNER = (
    "Its key does not belong to any device of yours. If you write through a bridge, ask whoever "
    "runs me to add the bridge's bot to `access.bridges`. Otherwise, please send it again."
)
_REPLAYED = "It is a copy of an earlier message. If you meant to repeat that, type it anew."
_NOT_SIGNED = (
    "I talk only to devices that their owner has verified. Verify this session from another "
    "one, or with your recovery key, then send the message again."
)
_UNREACHABLE = "I could not get its key from my homeserver. Please send it again."
# Event types that are refused inside ciphertext. The server checks that a redaction's sender is
# allowed to redact, but it cannot check an encrypted redaction.
_NEVER_ENCRYPTED = ("m.room.redaction", "m.room.encrypted")


class _InboundSession(NamedTuple):
    ratchet: InboundGroupSession
    owner: str
    """Who sent the key: the event's sender, or a bridge."""


class RoomDecryptor:
    """Decrypts room events. `on_outage` is called when a lookup on the homeserver fails."""

    def __init__(
        self,
        account: Account,
        devices: DeviceLists,
        backup: KeyBackup,
        key_requests: KeyRequests,
        *,
        bridges: Callable[[], Collection[str]],
        strict: bool,
        on_outage: Callable[[], None],
    ) -> None:
        self._account = account
        self._db = account.db
        self._devices = devices
        self._backup = backup
        self._key_requests = key_requests
        self._bridges = bridges
        self._strict = strict
        self._on_outage = on_outage
        self._sessions: LruCache[tuple[str, str, str], _InboundSession] = LruCache(_SESSIONS_KEPT)
        self._reported: LruCache[str, bool] = LruCache(_SESSIONS_KEPT)
        self._lookups = _BackgroundLookups()

    async def close(self) -> None:
        await self._lookups.close()

    async def decrypt(self, room_id: str, event: Json, hurry: bool) -> Json:
        outer = section(event, "content")
        sender, session_id = text_at(event, "sender"), text_at(outer, "session_id")
        if outer.get("algorithm") != MEGOLM:
            raise Undecryptable(_UNKNOWN_ALGORITHM, permanent=True)
        try:
            message = MegolmMessage.from_base64(text_at(outer, "ciphertext"))
        except ValueError:
            raise Undecryptable(_DAMAGED, permanent=True) from None
        if not sender or len(session_id) != 43:
            raise Undecryptable(_DAMAGED, permanent=True)
        position = message.message_index()
        session = await self._get_session(room_id, session_id, sender, position, hurry)
        if session is None:
            raise Undecryptable(self._key_requests.note_missing(room_id, event))
        try:
            payload = decode(bytes(session.ratchet.decrypt(message).plaintext)) or {}
        except ValueError:
            raise Undecryptable(_DAMAGED, permanent=True) from None
        kind, content = text_at(payload, "type"), payload.get("content")
        is_whole = kind and kind not in _NEVER_ENCRYPTED and isinstance(content, dict)
        if not is_whole or payload.get("room_id") != room_id:
            raise Undecryptable(_DAMAGED, permanent=True)
        if sender != self._account.user_id:
            event_id = text_at(event, "event_id")
            # Indexes are recorded by key owner, not by sender. Otherwise another member could
            # post a bridged message again under their own name.
            first = await self._db.write(
                lambda tx: room_keys.claim_message_index(
                    tx, session_id, session.owner, position, event_id
                )
            )
            if first != event_id:
                raise Undecryptable(_REPLAYED, permanent=True)
        relation = {"m.relates_to": outer["m.relates_to"]} if "m.relates_to" in outer else {}
        clear = {**event, "type": kind, "content": {**section(payload, "content"), **relation}}
        clear.pop("state_key", None)
        return clear

    async def _get_session(
        self, room_id: str, session_id: str, sender: str, position: int, hurry: bool
    ) -> _InboundSession | None:
        name = room_id, session_id, sender
        session = self._sessions.get(name)
        if (
            session
            and session.ratchet.first_known_index <= position
            and session.owner in self._accepted_owners(sender)
        ):
            return session
        try:
            key = await self._find_key(room_id, session_id, sender, position, hurry)
        except MatrixError as error:
            log.warning("Could not look for a room key: %s", error)
            self._on_outage()
            raise Undecryptable(_UNREACHABLE, outage=error) from None
        if key is None:
            return None
        session = _InboundSession(import_session(key.exported), key.owner)
        self._sessions.put(name, session)
        self._key_requests.note_arrived(sender, session_id)
        return session

    async def _find_key(
        self, room_id: str, session_id: str, sender: str, position: int, hurry: bool
    ) -> RoomKey | None:
        """Find a key for the message at index `position`, in the store or in the key backup.

        Returns None if there is no such key. Raises Undecryptable if keys exist but none of them
        can be trusted for this sender.
        """

        async def stored() -> list[RoomKey]:
            keys = await self._db.read(lambda tx: room_keys.find(tx, room_id, session_id))
            # Strict mode skips keys without an owner: the homeserver could have put them in
            # the backup, naming any device as their creator.
            return [k for k in keys if k.first_index <= position and (k.owner or not self._strict)]

        keys = await stored()
        owners = self._accepted_owners(sender)
        if all(key.owner not in (*owners, "") for key in keys):
            fetch = partial(self._backup.fetch, room_id, session_id)
            await self._lookups.run((room_id, session_id), fetch, hurry=hurry)
            keys = await stored()
        if not keys:
            return None
        by_owner = {key.owner: key for key in keys}
        key = next((by_owner[owner] for owner in owners if owner in by_owner), None)
        key = key or await self._assign_owner(by_owner.get(""), sender, hurry)
        if key is None:
            self._report_wrong_owner(keys[0], sender)
            # Not permanent: another member may have sent us this key before its real owner did.
            raise Undecryptable(_NOT_THE_OWNER)
        if self._strict and not key.cross_signed:
            await self._require_cross_signed(key, hurry)
        return key

    def _accepted_owners(self, sender: str) -> tuple[str, ...]:
        """The users whose keys may encrypt this sender's messages."""
        if sender == self._account.user_id:
            return (sender,)
        return (sender, *self._bridges())

    def _report_wrong_owner(self, key: RoomKey, sender: str) -> None:
        if key.owner and not self._reported.get(key.session_id):
            self._reported.put(key.session_id, True)
            log.warning(
                "A message from %r is encrypted with a key from %r. If that is a bridge's bot, "
                "add it to access.bridges.",
                sender,
                key.owner,
            )

    async def _assign_owner(self, key: RoomKey | None, sender: str, hurry: bool) -> RoomKey | None:
        """Record `sender` as the owner of a key that has none, if one of their devices made it.

        Such keys come from a backup written by another client, which names only the device.
        """
        if key is None:
            return None
        # The bot's own events need no check, and may come from a device that no longer exists.
        if sender != self._account.user_id and not await self._find_creator_device(
            key, sender, hurry
        ):
            return None
        owned = key._replace(owner=sender)
        await self._db.write(lambda tx: room_keys.add(tx, owned))
        return owned

    async def _require_cross_signed(self, key: RoomKey, hurry: bool) -> None:
        creator = await self._find_creator_device(key, key.owner, hurry)
        if not (creator and creator.cross_signed):
            raise Undecryptable(_NOT_SIGNED)
        # Store the result, so that history stays readable after the device has logged out.
        await self._db.write(lambda tx: room_keys.mark_cross_signed(tx, key))
        self._backup.due.set()

    async def _find_creator_device(self, key: RoomKey, user_id: str, hurry: bool) -> Device | None:
        query = partial(self._devices.get, [user_id])
        device_list = (await self._lookups.run(user_id, query, hurry=hurry))[user_id]
        claimed = key.curve_key, key.signing_key
        return next(
            (d for d in device_list.devices if (d.curve_key, d.signing_key) == claimed), None
        )


class _BackgroundLookups:
    """Requests to the homeserver that continue after their caller has stopped waiting.

    The result of such a request is discarded, so each job must cache what it finds.
    """

    def __init__(self) -> None:
        self._running: dict[Hashable, asyncio.Task[Any]] = {}
        self._overdue: set[Hashable] = set()

    async def run(
        self, name: Hashable, job: Callable[[], Coroutine[Any, Any, T]], *, hurry: bool
    ) -> T:
        """Run `job`, or wait for the one with this name that is running. Raises MatrixError.

        With `hurry`, wait one second at most. While another job is overdue, hardly wait at all:
        otherwise a batch of 100 events would wait 100 seconds for a stalled server.
        """
        if name not in self._running:
            if hurry and len(self._overdue) >= _MAX_OVERDUE:
                raise MatrixError("The homeserver has yet to answer earlier questions about keys.")
            self._running[name] = asyncio.create_task(job())
            self._running[name].add_done_callback(partial(self._forget, name))
        task: asyncio.Task[T] = self._running[name]
        wait_s = _SHORT_WAIT_S if self._overdue else _LOOKUP_WAIT_S
        await asyncio.wait([task], timeout=wait_s if hurry else None)
        if not task.done():
            self._overdue.add(name)
            raise MatrixError("The homeserver is slow to answer.")
        return task.result()

    async def close(self) -> None:
        tasks = list(self._running.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _forget(self, name: Hashable, task: asyncio.Task[Any]) -> None:
        del self._running[name]
        self._overdue.discard(name)
        # Retrieve the error so that asyncio does not log it. If the cause persists, the caller's
        # next attempt gets the same error.
        if not task.cancelled():
            task.exception()
