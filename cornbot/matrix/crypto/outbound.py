"""Encrypting for a room, with a key that only its present members hold."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from vodozemac import GroupSession, InboundGroupSession

from cornbot.core.errors import MatrixError
from cornbot.core.ids import Json
from cornbot.matrix.client import Client, encode
from cornbot.matrix.crypto.account import Account
from cornbot.matrix.crypto.channels import Channels
from cornbot.matrix.crypto.devices import Devices, Listing
from cornbot.matrix.crypto.megolm import room_key
from cornbot.matrix.crypto.tables import Locks, Recent
from cornbot.matrix.crypto.values import MEGOLM, Audience, Device
from cornbot.store import room_keys
from cornbot.store.database import Tx
from cornbot.store.room_keys import Share

log = logging.getLogger(__name__)

_ROOMS_KEPT = 2000
_WEEK_MS = 7 * 24 * 3600 * 1000


@dataclass(slots=True)
class _Session:
    """Never stored: one that came back from a backup would use its ratchet's steps twice."""

    began: float
    shared_history: bool
    ratchet: GroupSession = field(default_factory=GroupSession)
    listings: Mapping[str, Listing] | None = None
    """What it was last shared for, in full."""
    shares: dict[tuple[str, str, str], Share] = field(default_factory=dict)
    tried: set[Share] = field(default_factory=set)
    refused: set[Device] = field(default_factory=set)
    unlisted: set[str] = field(default_factory=set)
    """Members whose devices could not be looked up. They get the key when that succeeds."""


def is_worn(settings: Json, messages: int, age_s: float) -> bool:
    def limit(name: str, default: int, most: int) -> int:
        value = settings.get(name)
        return min(value, most) if type(value) is int and value > 0 else default

    # An unused session is as good as new, however short the room sets its life.
    return messages > 0 and (
        messages >= limit("rotation_period_msgs", 100, 10_000)
        or age_s * 1000 >= limit("rotation_period_ms", _WEEK_MS, _WEEK_MS)
    )


class Outbound:
    def __init__(
        self,
        client: Client,
        account: Account,
        devices: Devices,
        channels: Channels,
        *,
        strict: bool,
        on_new_key: Callable[[], None],
        on_owed: Callable[[], None],
    ) -> None:
        self._clock = client.clock
        self._account = account
        self._db = account.db
        self._devices = devices
        self._channels = channels
        self._strict = strict
        self._on_new_key = on_new_key
        self._on_owed = on_owed
        self._sessions: Recent[str, _Session] = Recent(_ROOMS_KEPT)
        self._rooms = Locks()
        self._under_way: set[Share] = set()

    async def prepare(self, room_id: str, audience: Audience) -> None:
        async with self._rooms.one(room_id):
            await self._shared_session(room_id, audience)

    async def encrypt(self, room_id: str, kind: str, content: Json, audience: Audience) -> Json:
        plaintext = encode({"type": kind, "content": content, "room_id": room_id})
        async with self._rooms.one(room_id):
            ratchet = (await self._shared_session(room_id, audience)).ratchet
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
        """Replace a shareable key when anyone leaves.

        Whoever invited them may have passed the key on, even if the bot never sent it to them.
        """
        session = self._sessions.get(room_id)
        has_left = content.get("membership") not in ("join", "invite")
        if has_left and session and session.shared_history:
            self._sessions.drop(room_id)

    async def send_owed(self) -> None:
        """Send the keys that could not be delivered, or that a device says it has lost."""
        owed = set(await self._db.read(room_keys.owed)) - self._under_way
        listings = await self._devices.of({share.user_id for share in owed})
        present = {_address(d): d for d in self._readers(listings)}
        if listed := {s for s in owed if not s.device_id and listings[s.user_id].answered}:
            addressed = {
                Share(*address, *share[3:])
                for share in listed
                for address in present
                if address[0] == share.user_id
            }
            await self._db.write(lambda tx: room_keys.owe(tx, addressed))
            owed |= addressed
        rounds: defaultdict[str, dict[Device, Share]] = defaultdict(dict)
        gone = []
        for share in owed:
            if device := present.get(share[:3]):
                rounds[share.session_id][device] = share
            elif listings[share.user_id].answered:
                gone.append(share)
        if gone:
            await self._db.write(lambda tx: room_keys.settle(tx, gone))
        unreachable: set[Device] = set()
        for shares in rounds.values():
            unreachable |= await self._deliver({d: shares[d] for d in shares.keys() - unreachable})

    async def _shared_session(self, room_id: str, audience: Audience) -> _Session:
        if (algorithm := audience.settings.get("algorithm", MEGOLM)) != MEGOLM:
            raise MatrixError(
                f"{room_id} is encrypted with {algorithm!r:.80}, and cornbot knows only {MEGOLM}.",
                status=400,
            )
        listings = await self._devices.for_sending(audience.users)
        session = self._sessions.get(room_id)
        if session and is_worn(
            audience.settings, session.ratchet.message_index, self._clock.now() - session.began
        ):
            session = None
        if session and session.shared_history != audience.shares_history:
            session = None
        if session and session.listings == listings:
            return session
        readers = self._readers(listings)
        unlisted = {user for user, listing in listings.items() if not listing.answered}
        # Which devices an unlisted member had the key sent to is not tracked, so it is replaced.
        if session and session.unlisted - unlisted:
            session = None
            self._on_owed()
        if not session or session.shares.keys() - map(_address, readers):
            session = await self._begin(room_id, audience.shares_history)
        session.listings = None
        await self._share(room_id, session, readers, unlisted)
        await self._explain_refusal(room_id, session, listings)
        session.listings = listings
        return session

    def _readers(self, listings: Mapping[str, Listing]) -> list[Device]:
        return [
            device
            for listing in listings.values()
            for device in listing.devices
            if not self._is_self(device) and (device.cross_signed or not self._strict)
        ]

    def _is_self(self, device: Device) -> bool:
        account = self._account
        return (device.user_id, device.device_id) == (account.user_id, account.device_id)

    async def _begin(self, room_id: str, shared_history: bool) -> _Session:
        account, session = self._account, _Session(self._clock.now(), shared_history)
        key = room_key(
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
        self, room_id: str, session: _Session, readers: list[Device], unlisted: set[str]
    ) -> None:
        session_id, key = session.ratchet.session_id, session.ratchet.session_key.to_base64()
        details = room_id, session_id, key, session.shared_history
        due = {}
        for device in readers:
            address = _address(device)
            # Noted before it is sent: a request that failed may have arrived all the same.
            share = session.shares.setdefault(address, Share(*address, *details))
            if share not in session.tried:
                due[device] = share
        if later := [Share(user, "", "", *details) for user in unlisted]:
            await self._db.write(lambda tx: room_keys.owe(tx, later))
        session.unlisted = unlisted
        if not due:
            return

        def owe(tx: Tx) -> None:
            room_keys.owe(tx, due.values())

        self._under_way.update(due.values())
        try:
            await self._db.write(owe)
            for device in await self._deliver(due):
                log.warning(
                    "Device %r of %r has no one-time key left; its room key will follow.",
                    device.device_id,
                    device.user_id,
                )
        finally:
            self._under_way.difference_update(due.values())
        session.tried.update(due.values())

    async def _deliver(self, shares: Mapping[Device, Share]) -> set[Device]:
        """Returns the devices that could not be reached."""
        if not shares:
            return set()
        contents = {
            device: {
                "algorithm": MEGOLM,
                "room_id": share.room_id,
                "session_id": share.session_id,
                "session_key": share.session_key,
                # The first is the specification's name, and the second the one that Element reads.
                "shared_history": bool(share.shared_history),
                "m.shared_history": bool(share.shared_history),
            }
            for device, share in shares.items()
        }
        reached = await self._channels.send("m.room_key", contents)
        await self._db.write(lambda tx: room_keys.settle(tx, [shares[d] for d in reached]))
        return shares.keys() - reached

    async def _explain_refusal(
        self, room_id: str, session: _Session, listings: Mapping[str, Listing]
    ) -> None:
        if not self._strict:
            return
        unsigned = {d for listing in listings.values() for d in listing.devices}
        unsigned = {
            d for d in unsigned - session.refused if not (d.cross_signed or self._is_self(d))
        }
        content = {
            "algorithm": MEGOLM,
            "room_id": room_id,
            "session_id": session.ratchet.session_id,
            "sender_key": self._account.curve_key,
            "code": "m.unverified",
            "reason": "cornbot talks only to devices that their owner has verified.",
        }
        await self._channels.send_clear(
            "m.room_key.withheld", {(d.user_id, d.device_id): content for d in unsigned}
        )
        session.refused |= unsigned


def _address(device: Device) -> tuple[str, str, str]:
    return device.user_id, device.device_id, device.curve_key
