"""Decrypting room events."""

import logging
from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

from vodozemac import InboundGroupSession, MegolmMessage

from cornbot.core.errors import MatrixError
from cornbot.core.ids import Json
from cornbot.matrix.client import decode
from cornbot.matrix.crypto.account import Account
from cornbot.matrix.crypto.backup import Backup
from cornbot.matrix.crypto.devices import Devices
from cornbot.matrix.crypto.errands import Errands
from cornbot.matrix.crypto.megolm import imported
from cornbot.matrix.crypto.missing import Missing
from cornbot.matrix.crypto.tables import Recent
from cornbot.matrix.crypto.values import MEGOLM, Device, Undecryptable
from cornbot.matrix.shapes import section, text_at
from cornbot.store import room_keys
from cornbot.store.room_keys import RoomKey

log = logging.getLogger(__name__)

_SESSIONS_KEPT = 512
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
# The server checks a redaction's sender and power, but not when it is hidden in ciphertext.
_NEVER_ENCRYPTED = ("m.room.redaction", "m.room.encrypted")


class _Session(NamedTuple):
    ratchet: InboundGroupSession
    owner: str
    """Who sent the key: the event's sender, or a bridge."""


class Inbound:
    def __init__(
        self,
        account: Account,
        devices: Devices,
        backup: Backup,
        missing: Missing,
        *,
        bridges: Callable[[], Collection[str]],
        strict: bool,
        on_outage: Callable[[], None],
    ) -> None:
        self._account = account
        self._db = account.db
        self._devices = devices
        self._backup = backup
        self._missing = missing
        self._bridges = bridges
        self._strict = strict
        self._on_outage = on_outage
        self._trusted: Recent[tuple[str, str, str], _Session] = Recent(_SESSIONS_KEPT)
        self._reported: Recent[str, bool] = Recent(_SESSIONS_KEPT)
        self._errands = Errands()

    async def close(self) -> None:
        await self._errands.close()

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
        session = await self._session(room_id, session_id, sender, position, hurry)
        if session is None:
            raise Undecryptable(self._missing.want(room_id, event))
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
            # By owner, so that nobody can post a bridged message again under their own name.
            first = await self._db.write(
                lambda tx: room_keys.first_use(tx, session_id, session.owner, position, event_id)
            )
            if first != event_id:
                raise Undecryptable(_REPLAYED, permanent=True)
        relation = {"m.relates_to": outer["m.relates_to"]} if "m.relates_to" in outer else {}
        clear = {**event, "type": kind, "content": {**section(payload, "content"), **relation}}
        clear.pop("state_key", None)
        return clear

    async def _session(
        self, room_id: str, session_id: str, sender: str, position: int, hurry: bool
    ) -> _Session | None:
        name = room_id, session_id, sender
        session = self._trusted.get(name)
        if (
            session
            and session.ratchet.first_known_index <= position
            and session.owner in self._accepted_owners(sender)
        ):
            return session
        try:
            key = await self._key(room_id, session_id, sender, position, hurry)
        except MatrixError as error:
            log.warning("Could not look for a room key: %s", error)
            self._on_outage()
            raise Undecryptable(_UNREACHABLE, outage=error) from None
        if key is None:
            return None
        session = _Session(imported(key.exported), key.owner)
        self._trusted.put(name, session)
        self._missing.found(sender, session_id)
        return session

    async def _key(
        self, room_id: str, session_id: str, sender: str, position: int, hurry: bool
    ) -> RoomKey | None:
        async def stored() -> list[RoomKey]:
            keys = await self._db.read(lambda tx: room_keys.find(tx, room_id, session_id))
            # The homeserver can put a key into the backup, and name any device as its maker.
            return [k for k in keys if k.first_index <= position and (k.owner or not self._strict)]

        keys = await stored()
        owners = self._accepted_owners(sender)
        if all(key.owner not in (*owners, "") for key in keys):
            fetch = partial(self._backup.fetch, room_id, session_id)
            await self._errands.run((room_id, session_id), fetch, hurry=hurry)
            keys = await stored()
        if not keys:
            return None
        by_owner = {key.owner: key for key in keys}
        key = next((by_owner[owner] for owner in owners if owner in by_owner), None)
        key = key or await self._attribute(by_owner.get(""), sender, hurry)
        if key is None:
            self._report_wrong_owner(keys[0], sender)
            # Not permanent: someone who claims another's key first must not silence its owner.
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

    async def _attribute(self, key: RoomKey | None, sender: str, hurry: bool) -> RoomKey | None:
        """Another client's backup names a key's device, but not that device's user."""
        if key is None:
            return None
        # Only the bot's account can send in its name, whichever past device it used.
        if sender != self._account.user_id and not await self._maker(key, sender, hurry):
            return None
        owned = key._replace(owner=sender)
        await self._db.write(lambda tx: room_keys.add(tx, owned))
        return owned

    async def _require_cross_signed(self, key: RoomKey, hurry: bool) -> None:
        maker = await self._maker(key, key.owner, hurry)
        if not (maker and maker.cross_signed):
            raise Undecryptable(_NOT_SIGNED)
        # Remembered, so that history stays readable after the device has logged out.
        await self._db.write(lambda tx: room_keys.mark_cross_signed(tx, key))
        self._backup.due.set()

    async def _maker(self, key: RoomKey, user_id: str, hurry: bool) -> Device | None:
        ask = partial(self._devices.of, [user_id])
        listing = (await self._errands.run(user_id, ask, hurry=hurry))[user_id]
        claimed = key.curve_key, key.signing_key
        return next((d for d in listing.devices if (d.curve_key, d.signing_key) == claimed), None)
