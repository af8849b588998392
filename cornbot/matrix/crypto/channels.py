"""Olm sessions with other devices, over which room keys travel."""

import asyncio
import hashlib
import logging
from collections.abc import Callable, Collection, Mapping
from functools import partial

from cornbot.core.ids import Json, new_id
from cornbot.matrix.client import Client, encode
from cornbot.matrix.crypto.account import Account
from cornbot.matrix.crypto.devices import FEDERATION_WAIT_MS, Devices
from cornbot.matrix.crypto.signing import is_signed
from cornbot.matrix.crypto.tables import Locks
from cornbot.matrix.crypto.values import ONE_TIME_KEY, Device
from cornbot.matrix.shapes import section, text_at
from cornbot.store import olm_sessions
from cornbot.store.database import Tx
from cornbot.store.olm_sessions import Peer

log = logging.getLogger(__name__)

_DEVICES_PER_REQUEST = 50
# A receiver keeps the keys of only 40 messages that were overtaken by later ones.
_REQUESTS_AT_ONCE = 8
# The specification's limit, so that two broken ends cannot use up each other's one-time keys.
_REPAIR_EVERY_S = 3600


class Channels:
    def __init__(self, client: Client, account: Account, devices: Devices) -> None:
        self._client = client
        self._account = account
        self._db = account.db
        self._devices = devices
        # Held while a session is read and advanced, but not written, so that several can share one
        # flush. Nothing may yield between its release and the queuing of that write: the database
        # works in order, and only so does the next holder read the new state.
        self._ratchets = asyncio.Lock()
        self._claims = Locks()
        self._requests = asyncio.Semaphore(_REQUESTS_AT_ONCE)

    async def receive(self, event: Json, keep: Callable[[Tx, Peer, Json], None]) -> Json | None:
        """Decrypt a to-device event. `keep` stores what it carried, with the ratchet's step."""
        peer = Peer(text_at(event, "sender"), text_at(event, "content", "sender_key"))
        message = section(event, "content", "ciphertext", self._account.curve_key)
        kind, body = message.get("type"), text_at(message, "body")
        if not (all(peer) and body and isinstance(kind, int) and kind in (0, 1)):
            log.warning("Skipped a to-device event from %r: not for this device.", peer.user_id)
            return None
        digest = hashlib.sha256(encode({"from": peer, "type": kind, "body": body})).hexdigest()
        machine = await self._account.machine()

        def read(tx: Tx) -> list[str] | None:
            handled = olm_sessions.was_handled(tx, digest)
            return None if handled else olm_sessions.for_receiving(tx, peer)

        async with self._ratchets:
            if (pickles := await self._db.read(read)) is None:
                return None
            opened = machine.decrypt(pickles, peer, kind, body)

        def change(tx: Tx) -> None:
            olm_sessions.mark_handled(tx, digest)
            if not opened:
                olm_sessions.mark_broken(tx, peer)
                return
            olm_sessions.put_first(tx, peer, opened.ratchet.session_id, opened.ratchet.pickle)
            if opened.payload:
                keep(tx, peer, opened.payload)

        spent = {"account": machine.pickle()} if opened and opened.is_new else {}
        await self._account.remember(change, **spent)
        self._devices.heard_from(*peer)
        if not opened:
            log.warning("An Olm session with %r is broken, and will be replaced.", peer.user_id)
        elif not opened.payload:
            log.warning("Skipped a to-device event from %r: wrongly addressed.", peer.user_id)
        return opened.payload if opened else None

    async def send(self, kind: str, contents: Mapping[Device, Json]) -> list[Device]:
        """Returns the devices it went to. The others have no one-time key to start from."""
        devices = list(contents)
        reached: list[Device] = []
        for start in range(0, len(devices), _DEVICES_PER_REQUEST):
            batch = devices[start : start + _DEVICES_PER_REQUEST]
            await self._connect(batch)
            async with self._requests:
                events = await self._encrypt(kind, {device: contents[device] for device in batch})
                await self.send_clear(
                    "m.room.encrypted",
                    {(device.user_id, device.device_id): event for device, event in events.items()},
                )
            reached += events
        return reached

    async def send_clear(self, kind: str, contents: Mapping[tuple[str, str], Json]) -> None:
        messages: Json = {}
        for (user_id, device_id), content in contents.items():
            messages.setdefault(user_id, {})[device_id] = content
        if messages:
            body = {"messages": messages}
            await self._client.request("PUT", "sendToDevice", kind, new_id("keys"), body=body)

    async def repair(self) -> set[str]:
        """Replace the broken sessions, and return the users whom that concerned."""
        since = self._client.clock.now() - _REPAIR_EVERY_S
        peers = set(await self._db.read(lambda tx: olm_sessions.broken(tx, since)))
        if not peers:
            return set()
        listings = await self._devices.of({peer.user_id for peer in peers})
        devices = [d for listing in listings.values() for d in listing.devices if d.peer in peers]
        renewed = await self._claim(devices)
        await self.send("m.dummy", {device: {} for device in renewed})
        peers -= {device.peer for device in devices if device not in renewed}
        done = [peer for peer in peers if listings[peer.user_id].answered]
        await self._db.write(lambda tx: olm_sessions.mark_repaired(tx, done))
        return {device.user_id for device in renewed}

    async def _connect(self, devices: Collection[Device]) -> None:
        async def unconnected() -> list[Device]:
            peers = [device.peer for device in devices]
            known = await self._db.read(partial(olm_sessions.for_sending, peers=peers))
            return [device for device in devices if device.peer not in known]

        if missing := await unconnected():
            async with self._claims.all(device.curve_key for device in missing):
                await self._claim(await unconnected())

    async def _claim(self, devices: Collection[Device]) -> set[Device]:
        if not devices:
            return set()
        wanted: Json = {}
        for device in devices:
            wanted.setdefault(device.user_id, {})[device.device_id] = ONE_TIME_KEY
        body = {"one_time_keys": wanted, "timeout": FEDERATION_WAIT_MS}
        answer = await self._client.request("POST", "keys", "claim", body=body)
        machine = await self._account.machine()
        started = {}
        for device in devices:
            keys = section(answer, "one_time_keys", device.user_id, device.device_id)
            key = section(keys, next(iter(keys), ""))
            if is_signed(key, device.user_id, device.signing_key, device.device_id) and (
                ratchet := machine.start_session(device, text_at(key, "key"))
            ):
                started[device] = ratchet

        def change(tx: Tx) -> None:
            for device, ratchet in started.items():
                olm_sessions.put_first(tx, device.peer, ratchet.session_id, ratchet.pickle)

        await self._db.write(change)
        return set(started)

    async def _encrypt(self, kind: str, contents: Mapping[Device, Json]) -> dict[Device, Json]:
        machine = await self._account.machine()
        peers = [device.peer for device in contents]
        events: dict[Device, Json] = {}
        advanced: list[tuple[Peer, str, str]] = []
        async with self._ratchets:
            pickles = await self._db.read(partial(olm_sessions.for_sending, peers=peers))
            for device, content in contents.items():
                if pickle := pickles.get(device.peer):
                    ratchet, events[device] = machine.encrypt(
                        pickle, device, kind, content, self._account.device_keys
                    )
                    pickles[device.peer] = ratchet.pickle
                    advanced.append((device.peer, ratchet.session_id, ratchet.pickle))
        await self._db.write(lambda tx: olm_sessions.advance(tx, advanced), flush=bool(advanced))
        return events
