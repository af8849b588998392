"""Send and receive to-device events that are encrypted with Olm.

A session with a device starts by claiming one of its one-time keys. Every message then advances the
session, and using an old state again would break it. So the new state is flushed to disk before a
message is sent, and a received message is stored in the same transaction as the state that
decrypted it. A digest of each received message makes it harmless to process a sync twice.

A message that no session can decrypt marks its sender's session as broken. `repair` then starts a
new one, and announces it with an m.dummy event.
"""

import asyncio
import hashlib
import logging
from collections.abc import Callable, Collection, Mapping
from functools import partial

from cornbot.core.ids import Json, new_id
from cornbot.core.json_access import section, text_at
from cornbot.db.encryption import olm_sessions
from cornbot.db.encryption.olm_sessions import Peer
from cornbot.db.interface import Tx
from cornbot.matrix.client import Client, encode
from cornbot.matrix.crypto.account import Account
from cornbot.matrix.crypto.devices import FEDERATION_WAIT_MS, DeviceLists
from cornbot.matrix.crypto.keyed_locks import KeyedLocks
from cornbot.matrix.crypto.signing import is_signed
from cornbot.matrix.crypto.types import ONE_TIME_KEY, Device

log = logging.getLogger(__name__)

_DEVICES_PER_REQUEST = 50
# Concurrent requests may arrive out of order, and a receiver can decrypt at most 40 messages that
# arrive after later ones.
_REQUESTS_AT_ONCE = 8
# The specification's limit on how often a session is replaced. It stops two devices that keep
# failing from using up each other's one-time keys.
_REPAIR_EVERY_S = 3600


class OlmTransport:
    """The Olm sessions between the bot's device and other devices."""

    def __init__(self, client: Client, account: Account, devices: DeviceLists) -> None:
        self._client = client
        self._account = account
        self._db = account.db
        self._devices = devices
        # Held while a session is read and advanced. It is released before the write, so that
        # several writes can share one flush. Do not await between the release and that write:
        # the next holder sees the new state only because the database runs its jobs in order.
        self._ratchets = asyncio.Lock()
        self._claims = KeyedLocks()
        self._requests = asyncio.Semaphore(_REQUESTS_AT_ONCE)

    async def receive(
        self, event: Json, store_payload: Callable[[Tx, Peer, Json], None]
    ) -> Json | None:
        """Decrypt a to-device event. Return its payload, or None if it is invalid or a repeat.

        `store_payload` runs in the transaction that saves the session's new state.
        """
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
            decrypted = machine.decrypt(pickles, peer, kind, body)

        def change(tx: Tx) -> None:
            olm_sessions.mark_handled(tx, digest)
            if not decrypted:
                olm_sessions.mark_broken(tx, peer)
                return
            olm_sessions.save_as_newest(
                tx, peer, decrypted.state.session_id, decrypted.state.pickle
            )
            if decrypted.payload:
                store_payload(tx, peer, decrypted.payload)

        spent = {"account": machine.pickle()} if decrypted and decrypted.is_new else {}
        await self._account.save(change, **spent)
        self._devices.note_sender(*peer)
        if not decrypted:
            log.warning("An Olm session with %r is broken, and will be replaced.", peer.user_id)
        elif not decrypted.payload:
            log.warning("Skipped a to-device event from %r: wrongly addressed.", peer.user_id)
        return decrypted.payload if decrypted else None

    async def send(self, kind: str, contents: Mapping[Device, Json]) -> list[Device]:
        """Encrypt and send. Return the devices reached; the rest have no one-time key left."""
        devices = list(contents)
        reached: list[Device] = []
        for start in range(0, len(devices), _DEVICES_PER_REQUEST):
            batch = devices[start : start + _DEVICES_PER_REQUEST]
            await self._ensure_sessions(batch)
            async with self._requests:
                events = await self._encrypt(kind, {device: contents[device] for device in batch})
                await self.send_clear(
                    "m.room.encrypted",
                    {(device.user_id, device.device_id): event for device, event in events.items()},
                )
            reached += events
        return reached

    async def send_clear(self, kind: str, contents: Mapping[tuple[str, str], Json]) -> None:
        """Send unencrypted to-device events. `contents` is keyed by user id and device id."""
        messages: Json = {}
        for (user_id, device_id), content in contents.items():
            messages.setdefault(user_id, {})[device_id] = content
        if messages:
            body = {"messages": messages}
            await self._client.request("PUT", "sendToDevice", kind, new_id("keys"), body=body)

    async def repair(self) -> set[str]:
        """Replace the broken sessions. Return the users with whom a new one was started."""
        since = self._client.clock.now() - _REPAIR_EVERY_S
        peers = set(await self._db.read(lambda tx: olm_sessions.broken(tx, since)))
        if not peers:
            return set()
        device_lists = await self._devices.get({peer.user_id for peer in peers})
        devices = [
            d
            for device_list in device_lists.values()
            for d in device_list.devices
            if d.peer in peers
        ]
        renewed = await self._start_sessions(devices)
        await self.send("m.dummy", {device: {} for device in renewed})
        peers -= {device.peer for device in devices if device not in renewed}
        done = [peer for peer in peers if device_lists[peer.user_id].reachable]
        await self._db.write(lambda tx: olm_sessions.mark_repaired(tx, done))
        return {device.user_id for device in renewed}

    async def _ensure_sessions(self, devices: Collection[Device]) -> None:
        async def unconnected() -> list[Device]:
            peers = [device.peer for device in devices]
            known = await self._db.read(partial(olm_sessions.for_sending, peers=peers))
            return [device for device in devices if device.peer not in known]

        if missing := await unconnected():
            async with self._claims.lock_all(device.curve_key for device in missing):
                await self._start_sessions(await unconnected())

    async def _start_sessions(self, devices: Collection[Device]) -> set[Device]:
        """Start a session with each device by claiming one of its one-time keys.

        Returns the devices for which the server gave a validly signed key.
        """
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
                state := machine.start_session(device, text_at(key, "key"))
            ):
                started[device] = state

        def change(tx: Tx) -> None:
            for device, state in started.items():
                olm_sessions.save_as_newest(tx, device.peer, state.session_id, state.pickle)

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
                    state, events[device] = machine.encrypt(
                        pickle, device, kind, content, self._account.device_keys
                    )
                    pickles[device.peer] = state.pickle
                    advanced.append((device.peer, state.session_id, state.pickle))
        await self._db.write(lambda tx: olm_sessions.advance(tx, advanced), flush=bool(advanced))
        return events
