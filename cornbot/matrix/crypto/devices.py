"""Other people's devices, as their servers list them."""

import logging
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from cornbot.core.ids import Json, server_of
from cornbot.matrix.client import Client
from cornbot.matrix.crypto.signing import is_signed
from cornbot.matrix.crypto.tables import Locks, Recent
from cornbot.matrix.crypto.values import Device
from cornbot.matrix.shapes import list_at, section, text_at
from cornbot.store import keystore
from cornbot.store.database import Database

log = logging.getLogger(__name__)

FEDERATION_WAIT_MS = 5000
_USERS_KEPT = 20_000
_USERS_PER_QUERY = 100
# Changes are announced in the sync; this only bounds the harm of a server that fails to.
_FRESH_S = 3600
_RETRY_S = 30
_CHANGED = float("-inf")


@dataclass(frozen=True, slots=True)
class Listing:
    devices: tuple[Device, ...]
    answered: bool = True
    """False if the user's server was out of reach, so that there may be other devices."""


class Devices:
    """Nothing is kept across a restart, so no change can be missed while the bot is down."""

    def __init__(self, client: Client, db: Database) -> None:
        self._client = client
        self._db = db
        self._known: Recent[str, tuple[Listing, float]] = Recent(_USERS_KEPT)
        self._locks = Locks()
        self._being_asked: set[str] = set()

    def changed(self, user_id: str) -> None:
        self._being_asked.discard(user_id)
        if known := self._known.get(user_id):
            self._known.put(user_id, (known[0], _CHANGED))

    def heard_from(self, user_id: str, curve_key: str) -> None:
        """A message from a new device can overtake the news of that device."""
        listing = self._fresh(user_id)
        if not listing or all(device.curve_key != curve_key for device in listing.devices):
            self.changed(user_id)

    async def of(self, users: Collection[str]) -> dict[str, Listing]:
        found = {user: listing for user in users if (listing := self._fresh(user))}
        missing = [user for user in users if user not in found]
        if not missing:
            return found
        async with self._locks.all(missing):
            found |= {user: listing for user in missing if (listing := self._fresh(user))}
            missing = [user for user in missing if user not in found]
            for start in range(0, len(missing), _USERS_PER_QUERY):
                found |= await self._ask(missing[start : start + _USERS_PER_QUERY])
        return found

    async def for_sending(self, users: Collection[str]) -> dict[str, Listing]:
        """Like `of`, but a server that was out of reach is not waited for again."""
        away = {
            user: known[0]
            for user in users
            if (known := self._known.get(user)) and not known[0].answered and known[1] != _CHANGED
        }
        return away | await self.of([user for user in users if user not in away])

    def _fresh(self, user_id: str) -> Listing | None:
        known = self._known.get(user_id)
        return known[0] if known and known[1] > self._client.clock.monotonic() else None

    async def _ask(self, users: list[str]) -> dict[str, Listing]:
        self._being_asked.update(users)
        try:
            answer = await query_keys(self._client, users)
            outdated = set(users) - self._being_asked
        finally:
            self._being_asked.difference_update(users)
        found = {user: self._read(answer, user) for user in users}
        for user, listing in found.items():
            life = _CHANGED if user in outdated else _FRESH_S if listing.answered else _RETRY_S
            self._known.put(user, (listing, self._client.clock.monotonic() + life))
        masters = {
            user: key for user in users if (key := cross_signing_key(answer, user, "master"))
        }
        for user in await self._db.write(lambda tx: keystore.note_identities(tx, masters)):
            log.warning("The cross-signing identity of %r was replaced.", user)
        return found

    def _read(self, answer: Json, user_id: str) -> Listing:
        devices = devices_in(answer, user_id)
        if not devices and server_of(user_id) in section(answer, "failures"):
            known = self._known.get(user_id)
            return Listing(known[0].devices if known else (), answered=False)
        return Listing(devices)


async def query_keys(client: Client, users: Iterable[str]) -> Json:
    body = {"device_keys": {user: [] for user in users}, "timeout": FEDERATION_WAIT_MS}
    return await client.request("POST", "keys", "query", body=body)


def cross_signing_key(answer: Json, user_id: str, usage: str) -> str:
    """The public key in a /keys/query answer; empty if absent or not signed by the master key."""
    entry = section(answer, f"{usage}_keys", user_id)
    keys = list(section(entry, "keys").values())
    if entry.get("user_id") != user_id or usage not in list_at(entry, "usage") or len(keys) != 1:
        return ""
    if usage != "master" and not is_signed(
        entry, user_id, cross_signing_key(answer, user_id, "master")
    ):
        return ""
    return keys[0] if isinstance(keys[0], str) else ""


def devices_in(answer: Json, user_id: str) -> tuple[Device, ...]:
    """The user's devices in a /keys/query answer, but for those that did not sign their keys."""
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
