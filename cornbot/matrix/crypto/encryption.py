"""Encrypt room events, and give the room key to the members' devices.

Each room has one outbound Megolm session. Before every event, its key is sent to each member's
device that does not have it yet. A device gets the key at the session's current position, so it
cannot read earlier events. The session is replaced when:

    - a device that has the key is no longer a recipient,
    - it has reached the room's limit of age or messages,
    - the room starts or stops sharing its history with newcomers,
    - it is marked `shared_history`, and anyone leaves the room,
    - a member's server is reachable again after an outage, or
    - cornbot restarts.

Each delivery is stored as a `Share` before it is sent. A device that cannot be reached does not
delay the event: `send_pending_shares` sends its key later. The same rows answer key requests, so a
device can only ever ask for what it was already given.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from vodozemac import GroupSession, InboundGroupSession

from cornbot.core.errors import MatrixError
from cornbot.core.ids import Json
from cornbot.core.lru_cache import LruCache
from cornbot.db.encryption import room_keys
from cornbot.db.encryption.room_keys import Share
from cornbot.db.interface import Tx
from cornbot.matrix.client import Client, encode
from cornbot.matrix.crypto.account import Account
from cornbot.matrix.crypto.devices import DeviceList, DeviceLists
from cornbot.matrix.crypto.keyed_locks import KeyedLocks
from cornbot.matrix.crypto.olm_transport import OlmTransport
from cornbot.matrix.crypto.room_key_conversion import export_room_key
from cornbot.matrix.crypto.types import MEGOLM, Device, KeyRecipients

log = logging.getLogger(__name__)

_ROOMS_KEPT = 2000
_WEEK_MS = 7 * 24 * 3600 * 1000


@dataclass(slots=True)
class _OutboundSession:
    """A room's current Megolm session, and who has its key.

    It is never stored, because a copy restored from a backup would reuse message indexes.
    """

    created_at: float
    shared_history: bool
    ratchet: GroupSession = field(default_factory=GroupSession)
    device_lists: Mapping[str, DeviceList] | None = None
    """The device lists when the key was last shared. If they are unchanged, nothing is sent."""
    shares: dict[tuple[str, str, str], Share] = field(default_factory=dict)
    tried: set[Share] = field(default_factory=set)
    withheld_from: set[Device] = field(default_factory=set)
    unlisted: set[str] = field(default_factory=set)
    """Members whose devices could not be looked up. They get the key when that succeeds."""


def needs_rotation(settings: Json, messages: int, age_s: float) -> bool:
    """Whether a session has reached a limit in `settings`, the room's m.room.encryption."""

    def limit(name: str, default: int, most: int) -> int:
        value = settings.get(name)
        return min(value, most) if type(value) is int and value > 0 else default

    # An unused session is never replaced, however short a lifetime the room sets.
    return messages > 0 and (
        messages >= limit("rotation_period_msgs", 100, 10_000)
        or age_s * 1000 >= limit("rotation_period_ms", _WEEK_MS, _WEEK_MS)
    )


class RoomEncryptor:
    """Encrypts room events. In `strict` mode, only cross-signed devices get keys."""

    def __init__(
        self,
        client: Client,
        account: Account,
        devices: DeviceLists,
        olm: OlmTransport,
        *,
        strict: bool,
        on_new_key: Callable[[], None],
        on_pending_shares: Callable[[], None],
    ) -> None:
        self._clock = client.clock
        self._account = account
        self._db = account.db
        self._devices = devices
        self._olm = olm
        self._strict = strict
        self._on_new_key = on_new_key
        self._on_pending_shares = on_pending_shares
        self._sessions: LruCache[str, _OutboundSession] = LruCache(_ROOMS_KEPT)
        self._rooms = KeyedLocks()
        self._in_flight: set[Share] = set()

    async def prepare(self, room_id: str, recipients: KeyRecipients) -> None:
        async with self._rooms.lock(room_id):
            await self._shared_session(room_id, recipients)

    async def encrypt(
        self, room_id: str, kind: str, content: Json, recipients: KeyRecipients
    ) -> Json:
        plaintext = encode({"type": kind, "content": content, "room_id": room_id})
        async with self._rooms.lock(room_id):
            ratchet = (await self._shared_session(room_id, recipients)).ratchet
            ciphertext = ratchet.encrypt(plaintext).to_base64()
        encrypted = {
            "algorithm": MEGOLM,
            "ciphertext": ciphertext,
            "session_id": ratchet.session_id,
            "sender_key": self._account.curve_key,
            "device_id": self._account.device_id,
        }
        if "m.relates_to" in content:
            encrypted["m.relates_to"] = content["m.relates_to"]
        return encrypted

    def membership_changed(self, room_id: str, content: Json) -> None:
        """When a member leaves, discard the room's session if it is marked `shared_history`.

        The member may have got the key from whoever invited them, even if the bot never sent it.
        """
        session = self._sessions.get(room_id)
        has_left = content.get("membership") not in ("join", "invite")
        if has_left and session and session.shared_history:
            self._sessions.drop(room_id)

    async def send_pending_shares(self) -> None:
        """Send the keys that could not be delivered, or that a device says it has lost."""
        pending = set(await self._db.read(room_keys.pending_shares)) - self._in_flight
        device_lists = await self._devices.get({share.user_id for share in pending})
        present = {_address(d): d for d in self._recipient_devices(device_lists)}
        if resolved := {
            s for s in pending if not s.device_id and device_lists[s.user_id].reachable
        }:
            addressed = {
                _addressed_to(device, share)
                for share in resolved
                for device in present.values()
                if device.user_id == share.user_id
            }
            await self._db.write(lambda tx: room_keys.queue_shares(tx, addressed))
            pending |= addressed
        by_session: defaultdict[str, dict[Device, Share]] = defaultdict(dict)
        gone = []
        for share in pending:
            if device := present.get(share[:3]):
                by_session[share.session_id][device] = share
            elif device_lists[share.user_id].reachable:
                gone.append(share)
        if gone:
            await self._db.write(lambda tx: room_keys.mark_shares_sent(tx, gone))
        unreachable: set[Device] = set()
        for shares in by_session.values():
            unreachable |= await self._deliver({d: shares[d] for d in shares.keys() - unreachable})

    async def _shared_session(self, room_id: str, recipients: KeyRecipients) -> _OutboundSession:
        """Return the room's session, after replacing it and sharing its key as needed."""
        if (algorithm := recipients.settings.get("algorithm", MEGOLM)) != MEGOLM:
            raise MatrixError(
                f"{room_id} is encrypted with {algorithm!r:.80}, and cornbot knows only {MEGOLM}.",
                status=400,
            )
        device_lists = await self._devices.for_sending(recipients.users)
        session = self._sessions.get(room_id)
        if session and needs_rotation(
            recipients.settings,
            session.ratchet.message_index,
            self._clock.now() - session.created_at,
        ):
            session = None
        if session and session.shared_history != recipients.shares_history:
            session = None
        if session and session.device_lists == device_lists:
            return session
        devices = self._recipient_devices(device_lists)
        unlisted = {user for user, device_list in device_lists.items() if not device_list.reachable}
        # A member's server is reachable again. Their devices get the queued key in the background
        # and are not recorded in `session.shares`, so the bot would not notice if one of them
        # signed out. Start a new session for that reason.
        if session and session.unlisted - unlisted:
            session = None
            self._on_pending_shares()
        if not session or session.shares.keys() - map(_address, devices):
            session = await self._start_session(room_id, recipients.shares_history)
        session.device_lists = None
        await self._share(room_id, session, devices, unlisted)
        await self._send_withheld(room_id, session, device_lists)
        session.device_lists = device_lists
        return session

    def _recipient_devices(self, device_lists: Mapping[str, DeviceList]) -> list[Device]:
        return [
            device
            for device_list in device_lists.values()
            for device in device_list.devices
            if not self._is_self(device) and (device.cross_signed or not self._strict)
        ]

    def _is_self(self, device: Device) -> bool:
        account = self._account
        return (device.user_id, device.device_id) == (account.user_id, account.device_id)

    async def _start_session(self, room_id: str, shared_history: bool) -> _OutboundSession:
        account, session = self._account, _OutboundSession(self._clock.now(), shared_history)
        key = export_room_key(
            InboundGroupSession(session.ratchet.session_key),
            room_id,
            account.user_id,
            account.curve_key,
            account.signing_key,
        )._replace(cross_signed=True)
        await self._db.write(lambda tx: room_keys.add(tx, key))
        self._sessions.put(room_id, session)
        self._on_new_key()
        return session

    async def _share(
        self, room_id: str, session: _OutboundSession, recipients: list[Device], unlisted: set[str]
    ) -> None:
        """Send the key to the devices that lack it, and queue it for the `unlisted` users."""
        session_id, key = session.ratchet.session_id, session.ratchet.session_key.to_base64()
        unaddressed = Share("", "", "", room_id, session_id, key, session.shared_history)
        due = {}
        for device in recipients:
            # Record the share before sending, since a request that fails may still have arrived.
            share = session.shares.setdefault(_address(device), _addressed_to(device, unaddressed))
            if share not in session.tried:
                due[device] = share
        if later := [unaddressed._replace(user_id=user) for user in unlisted]:
            await self._db.write(lambda tx: room_keys.queue_shares(tx, later))
        session.unlisted = unlisted
        if not due:
            return

        def queue(tx: Tx) -> None:
            room_keys.queue_shares(tx, due.values())

        self._in_flight.update(due.values())
        try:
            await self._db.write(queue)
            for device in await self._deliver(due):
                log.warning(
                    "Device %r of %r has no one-time key left; its room key will follow.",
                    device.device_id,
                    device.user_id,
                )
        finally:
            self._in_flight.difference_update(due.values())
        session.tried.update(due.values())

    async def _deliver(self, shares: Mapping[Device, Share]) -> set[Device]:
        """Send each device its key. Return the devices that could not be reached."""
        if not shares:
            return set()
        contents = {
            device: {
                "algorithm": MEGOLM,
                "room_id": share.room_id,
                "session_id": share.session_id,
                "session_key": share.session_key,
                # The specification names this field "shared_history", but Element reads
                # "m.shared_history".
                "shared_history": bool(share.shared_history),
                "m.shared_history": bool(share.shared_history),
            }
            for device, share in shares.items()
        }
        reached = await self._olm.send("m.room_key", contents)
        await self._db.write(
            lambda tx: room_keys.mark_shares_sent(tx, [shares[d] for d in reached])
        )
        return shares.keys() - reached

    async def _send_withheld(
        self, room_id: str, session: _OutboundSession, device_lists: Mapping[str, DeviceList]
    ) -> None:
        """In strict mode, tell each unsigned device once why it gets no key."""
        if not self._strict:
            return
        unsigned = {d for device_list in device_lists.values() for d in device_list.devices}
        unsigned = {
            d for d in unsigned - session.withheld_from if not (d.cross_signed or self._is_self(d))
        }
        content = {
            "algorithm": MEGOLM,
            "room_id": room_id,
            "session_id": session.ratchet.session_id,
            "sender_key": self._account.curve_key,
            "code": "m.unverified",
            "reason": "cornbot talks only to devices that their owner has verified.",
        }
        await self._olm.send_clear(
            "m.room_key.withheld", {(d.user_id, d.device_id): content for d in unsigned}
        )
        session.withheld_from |= unsigned


def _addressed_to(device: Device, share: Share) -> Share:
    return share._replace(
        user_id=device.user_id, device_id=device.device_id, curve_key=device.curve_key
    )


def _address(device: Device) -> tuple[str, str, str]:
    return device.user_id, device.device_id, device.curve_key
