"""Upload room keys to the homeserver's key backup, and fetch them from it.

Entries are encrypted to the backup's public key, so anyone can write one, the homeserver included.
The standard format also leaves out which user a key came from. cornbot therefore adds
`ai.cornball.origin` to its entries: the key's owner, with a MAC made from the backup's private key.
An entry without a valid MAC gives a key without an owner, which decryption treats with less trust.
"""

import asyncio
import hmac
import logging

from vodozemac import Curve25519SecretKey, Message, PkDecryption, PkEncryption

from cornbot.core.errors import MatrixError
from cornbot.core.ids import Json
from cornbot.core.json_access import section, text_at
from cornbot.core.lru_cache import LruCache
from cornbot.db.encryption import room_keys
from cornbot.db.encryption.room_keys import RoomKey
from cornbot.db.interface import Tx
from cornbot.matrix.client import Client, decode, encode
from cornbot.matrix.crypto.account import Account
from cornbot.matrix.crypto.room_key_conversion import export_room_key, import_session
from cornbot.matrix.crypto.signing import from_base64, mac, to_base64
from cornbot.matrix.crypto.types import MEGOLM

log = logging.getLogger(__name__)

ALGORITHM = "m.megolm_backup.v1.curve25519-aes-sha2"
_ORIGIN = "ai.cornball.origin"
_KEYS_PER_REQUEST = 100
# A key that the backup lacks seldom appears later, because only another device of the bot's account
# could add it.
_LOOK_AGAIN_S = 3600
_FETCH_TIMEOUT_S = 10
_OUTAGE_S = 1


class BackupKey:
    """A backup's private key, which encrypts and decrypts its entries."""

    def __init__(self, secret: str) -> None:
        self._secret = from_base64(secret)
        if len(self._secret) != 32:
            raise ValueError("A backup key has 32 bytes.")
        self._decryptor = PkDecryption.from_key(Curve25519SecretKey.from_bytes(self._secret))
        self._encryptor = PkEncryption.from_key(self._decryptor.public_key)
        self.public = self._decryptor.public_key.to_base64()

    def matches(self, version: Json) -> bool:
        """Whether this is the key of the backup that /room_keys/version describes."""
        public = text_at(version, "auth_data", "public_key").rstrip("=")
        return version.get("algorithm") == ALGORITHM and public == self.public

    def encrypt(self, key: RoomKey) -> Json:
        origin = {"owner": key.owner, "cross_signed": bool(key.cross_signed)}
        plaintext = {
            "algorithm": MEGOLM,
            "session_key": key.exported,
            "sender_key": key.curve_key,
            "sender_claimed_keys": {"ed25519": key.signing_key},
            "forwarding_curve25519_key_chain": [],
            _ORIGIN: {**origin, "mac": self._origin_mac(key)},
        }
        message = self._encryptor.encrypt(encode(plaintext))
        return {
            "first_message_index": key.first_index,
            "forwarded_count": 0,
            "is_verified": bool(key.cross_signed),
            "session_data": {
                "ciphertext": to_base64(bytes(message.ciphertext)),
                "mac": to_base64(bytes(message.mac)),
                "ephemeral": to_base64(bytes(message.ephemeral_key)),
            },
        }

    def decrypt(self, room_id: str, session_id: str, entry: Json) -> RoomKey | None:
        """Return the entry's room key, or None if it is damaged or is for another session."""
        try:
            parts = [text_at(entry, "session_data", n) for n in ("ciphertext", "mac", "ephemeral")]
            ciphertext, mac, ephemeral = map(from_base64, parts)
            if len(mac) != 8 or len(ephemeral) != 32:
                return None
            fields = decode(bytes(self._decryptor.decrypt(Message(ciphertext, mac, ephemeral))))
            session = import_session(text_at(fields, "session_key"))
        except ValueError:
            return None
        if session.session_id != session_id:
            return None
        signing_key = text_at(fields, "sender_claimed_keys", "ed25519")
        key = export_room_key(session, room_id, "", text_at(fields, "sender_key"), signing_key)
        origin = section(fields, _ORIGIN)
        claimed = key._replace(
            owner=text_at(origin, "owner"), cross_signed=origin.get("cross_signed") is True
        )
        given = text_at(origin, "mac").encode(errors="replace")
        return claimed if hmac.compare_digest(given, self._origin_mac(claimed).encode()) else key

    def _origin_mac(self, key: RoomKey) -> str:
        """Return the MAC that proves that the holder of the backup key wrote these fields."""
        mac_key = mac(self._secret, _ORIGIN.encode())
        fields = [*key[:-1], bool(key.cross_signed)]
        return to_base64(mac(mac_key, encode({"key": fields})))


class KeyBackup:
    """The backup that the account has joined, if any. Set `due` to have keys uploaded."""

    def __init__(self, client: Client, account: Account) -> None:
        self.due = asyncio.Event()
        self._client = client
        self._account = account
        self._db = account.db
        self._fetched_at: LruCache[tuple[str, str, str], float] = LruCache(5000)
        self._down_until = 0.0

    async def upload(self) -> bool:
        """Upload the room keys that are not in the backup yet.

        Returns False if the backup was replaced or deleted on the server.
        """
        while (current := self._current()) and (
            keys := await self._db.read(lambda tx: room_keys.not_backed_up(tx, _KEYS_PER_REQUEST))
        ):
            version, backup_key = current
            rooms: Json = {}
            for key in keys:
                room = rooms.setdefault(key.room_id, {"sessions": {}})
                room["sessions"][key.session_id] = backup_key.encrypt(key)
            try:
                await self._client.request(
                    "PUT", "room_keys", "keys", query={"version": version}, body={"rooms": rooms}
                )
            except MatrixError as error:
                if error.status in (403, 404) and not error.is_retryable:
                    return False
                raise
            if text_at(self._account.facts, "backup", "version") == version:
                await self._db.write(lambda tx: room_keys.mark_backed_up(tx, keys))
        return True

    async def fetch(self, room_id: str, session_id: str) -> None:
        """Copy one key into the store, if the backup has it. Raises MatrixError in an outage."""
        if not (current := self._current()):
            return
        version, backup_key = current
        name, now = (version, room_id, session_id), self._client.clock.monotonic()
        if (
            fetched_at := self._fetched_at.get(name)
        ) is not None and now - fetched_at < _LOOK_AGAIN_S:
            return
        if now < self._down_until:
            raise MatrixError("The key backup did not answer a moment ago.")
        try:
            entry = await self._client.request(
                "GET",
                *("room_keys", "keys", room_id, session_id),
                query={"version": version},
                timeout=_FETCH_TIMEOUT_S,
            )
        except MatrixError as error:
            if error.is_retryable:
                self._down_until = self._client.clock.monotonic() + _OUTAGE_S
                raise
            entry = {}
        key = backup_key.decrypt(room_id, session_id, entry)
        if key:
            await self._db.write(lambda tx: room_keys.add(tx, key, backed_up=True))
        elif entry:
            log.warning("The key backup's entry for a session in %r is damaged.", room_id)
        self._fetched_at.put(name, now)

    async def fetch_all(self) -> None:
        """Copy every key in the backup into the store."""
        if not (current := self._current()):
            return
        version, backup_key = current
        try:
            answer = await self._client.request_with_retry(
                "GET", "room_keys", "keys", query={"version": version}, timeout=300
            )
        except MatrixError as error:
            if error.is_not_found:
                return
            raise
        keys = [
            backup_key.decrypt(room_id, session_id, entry)
            for room_id, room in section(answer, "rooms").items()
            for session_id, entry in section(room, "sessions").items()
        ]

        def change(tx: Tx) -> None:
            for key in filter(None, keys):
                room_keys.add(tx, key, backed_up=True)

        await self._db.write(change, flush=True)

    def _current(self) -> tuple[str, BackupKey] | None:
        backup = self._account.facts.get("backup")
        return (backup["version"], BackupKey(backup["secret"])) if backup else None


async def current_version(client: Client) -> Json | None:
    """Return the description of the account's key backup, or None if it has none."""
    try:
        return await client.request("GET", "room_keys", "version")
    except MatrixError as error:
        if error.is_not_found:
            return None
        raise
