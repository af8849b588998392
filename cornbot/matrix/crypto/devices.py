"""Look up and cache each user's devices and their public keys.

A list stays cached until a sync reports a change, or for an hour. The cache is in memory only, so a
change made while the bot is down cannot be missed. A device counts only if it has signed its own
keys. It is cross-signed if its owner's self-signing key has signed them too.
"""

import logging
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from cornbot.core.ids import Json, server_of
from cornbot.core.json_access import list_at, section, text_at
from cornbot.core.lru_cache import LruCache
from cornbot.db.encryption import keystore
from cornbot.db.interface import Database
from cornbot.matrix.client import Client
from cornbot.matrix.crypto.keyed_locks import KeyedLocks
from cornbot.matrix.crypto.signing import is_signed
from cornbot.matrix.crypto.types import Device

log = logging.getLogger(__name__)

FEDERATION_WAIT_MS = 5000
_USERS_KEPT = 20_000
_USERS_PER_QUERY = 100
# How long a device list stays cached. /sync normally reports each change, so this matters only if a
# server fails to report one.
_FRESH_S = 3600
_RETRY_S = 30
_CHANGED = float("-inf")


@dataclass(frozen=True, slots=True)
class DeviceList:
    devices: tuple[Device, ...]
    reachable: bool = True
    """False if the user's server was out of reach, so that there may be other devices."""


class DeviceLists:
    """The cache of device lists. Concurrent lookups of one user share a request."""

    def __init__(self, client: Client, db: Database) -> None:
        self._client = client
        self._db = db
        self._known: LruCache[str, tuple[DeviceList, float]] = LruCache(_USERS_KEPT)
        self._locks = KeyedLocks()
        self._being_queried: set[str] = set()

    def invalidate(self, user_id: str) -> None:
        """Mark the user's cached list as outdated, as well as the result of any running query."""
        self._being_queried.discard(user_id)
        if known := self._known.get(user_id):
            self._known.put(user_id, (known[0], _CHANGED))

    def note_sender(self, user_id: str, curve_key: str) -> None:
        """Invalidate the list if it lacks this key: a new device may write before it is listed."""
        device_list = self._cached(user_id)
        if not device_list or all(device.curve_key != curve_key for device in device_list.devices):
            self.invalidate(user_id)

    async def get(self, users: Collection[str]) -> dict[str, DeviceList]:
        """Return each user's devices, from the cache or the homeserver. Raises MatrixError."""
        found = {user: device_list for user in users if (device_list := self._cached(user))}
        missing = [user for user in users if user not in found]
        if not missing:
            return found
        async with self._locks.lock_all(missing):
            found |= {user: device_list for user in missing if (device_list := self._cached(user))}
            missing = [user for user in missing if user not in found]
            for start in range(0, len(missing), _USERS_PER_QUERY):
                found |= await self._query(missing[start : start + _USERS_PER_QUERY])
        return found

    async def for_sending(self, users: Collection[str]) -> dict[str, DeviceList]:
        """Like `get`, but do not wait again for a server that was unreachable last time."""
        unreachable = {
            user: known[0]
            for user in users
            if (known := self._known.get(user)) and not known[0].reachable and known[1] != _CHANGED
        }
        return unreachable | await self.get([user for user in users if user not in unreachable])

    def _cached(self, user_id: str) -> DeviceList | None:
        known = self._known.get(user_id)
        return known[0] if known and known[1] > self._client.clock.monotonic() else None

    async def _query(self, users: list[str]) -> dict[str, DeviceList]:
        self._being_queried.update(users)
        try:
            answer = await query_keys(self._client, users)
            outdated = set(users) - self._being_queried
        finally:
            self._being_queried.difference_update(users)
        found = {user: self._parse(answer, user) for user in users}
        for user, device_list in found.items():
            life = _CHANGED if user in outdated else _FRESH_S if device_list.reachable else _RETRY_S
            self._known.put(user, (device_list, self._client.clock.monotonic() + life))
        masters = {
            user: key for user in users if (key := cross_signing_key(answer, user, "master"))
        }
        for user in await self._db.write(lambda tx: keystore.record_master_keys(tx, masters)):
            log.warning("The cross-signing identity of %r was replaced.", user)
        return found

    def _parse(self, answer: Json, user_id: str) -> DeviceList:
        devices = parse_devices(answer, user_id)
        if not devices and server_of(user_id) in section(answer, "failures"):
            known = self._known.get(user_id)
            return DeviceList(known[0].devices if known else (), reachable=False)
        return DeviceList(devices)


async def query_keys(client: Client, users: Iterable[str]) -> Json:
    body = {"device_keys": {user: [] for user in users}, "timeout": FEDERATION_WAIT_MS}
    return await client.request("POST", "keys", "query", body=body)


def cross_signing_key(answer: Json, user_id: str, usage: str) -> str:
    """Return a public cross-signing key from a /keys/query answer.

    The result is empty if the key is absent, or lacks the master key's signature.
    """
    entry = section(answer, f"{usage}_keys", user_id)
    keys = list(section(entry, "keys").values())
    if entry.get("user_id") != user_id or usage not in list_at(entry, "usage") or len(keys) != 1:
        return ""
    if usage != "master" and not is_signed(
        entry, user_id, cross_signing_key(answer, user_id, "master")
    ):
        return ""
    return keys[0] if isinstance(keys[0], str) else ""


def parse_devices(answer: Json, user_id: str) -> tuple[Device, ...]:
    """Return the user's devices in a /keys/query answer that have signed their own keys."""
    self_signing = cross_signing_key(answer, user_id, "self_signing")
    devices = []
    for device_id, entry in section(answer, "device_keys", user_id).items():
        curve_key = text_at(entry, "keys", f"curve25519:{device_id}")
        signing_key = text_at(entry, "keys", f"ed25519:{device_id}")
        if (
            curve_key
            and (entry.get("user_id"), entry.get("device_id")) == (user_id, device_id)
            and is_signed(entry, user_id, signing_key, device_id)
        ):
            signed = is_signed(entry, user_id, self_signing)
            devices.append(Device(user_id, device_id, curve_key, signing_key, signed))
    return tuple(devices)
