"""The copy of every room key that the homeserver keeps, encrypted."""

import asyncio
import logging

from cryptography.hazmat.primitives.constant_time import bytes_eq
from vodozemac import Curve25519SecretKey, Message, PkDecryption, PkEncryption

from cornbot.core.errors import MatrixError
from cornbot.core.ids import Json
from cornbot.matrix.client import Client, decode, encode
from cornbot.matrix.crypto.account import Account
from cornbot.matrix.crypto.megolm import imported, room_key
from cornbot.matrix.crypto.signing import from_base64, mac, to_base64
from cornbot.matrix.crypto.tables import Recent
from cornbot.matrix.crypto.values import MEGOLM
from cornbot.matrix.shapes import section, text_at
from cornbot.store import room_keys
from cornbot.store.database import Tx
from cornbot.store.room_keys import RoomKey

log = logging.getLogger(__name__)

ALGORITHM = "m.megolm_backup.v1.curve25519-aes-sha2"
_ORIGIN = "ai.cornball.origin"
_KEYS_PER_REQUEST = 100
# Only another device of the bot's could add a key.
_LOOK_AGAIN_S = 3600
_FETCH_TIMEOUT_S = 10
_OUTAGE_S = 1


class BackupKey:
    """Seals and opens the entries of one backup."""

    def __init__(self, secret: str) -> None:
        self._secret = from_base64(secret)
        if len(self._secret) != 32:
            raise ValueError("A backup key has 32 bytes.")
        self._opener = PkDecryption.from_key(Curve25519SecretKey.from_bytes(self._secret))
        self._sealer = PkEncryption.from_key(self._opener.public_key)
        self.public = self._opener.public_key.to_base64()

    def fits(self, version: Json) -> bool:
        public = text_at(version, "auth_data", "public_key").rstrip("=")
        return version.get("algorithm") == ALGORITHM and public == self.public

    def seal(self, key: RoomKey) -> Json:
        origin = {"owner": key.owner, "cross_signed": bool(key.cross_signed)}
        plaintext = {
            "algorithm": MEGOLM,
            "session_key": key.exported,
            "sender_key": key.curve_key,
            "sender_claimed_keys": {"ed25519": key.signing_key},
            "forwarding_curve25519_key_chain": [],
            _ORIGIN: {**origin, "mac": self._vouch(key)},
        }
        message = self._sealer.encrypt(encode(plaintext))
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

    def open(self, room_id: str, session_id: str, entry: Json) -> RoomKey | None:
        try:
            parts = [text_at(entry, "session_data", n) for n in ("ciphertext", "mac", "ephemeral")]
            ciphertext, mac, ephemeral = map(from_base64, parts)
            if len(mac) != 8 or len(ephemeral) != 32:
                return None
            fields = decode(bytes(self._opener.decrypt(Message(ciphertext, mac, ephemeral))))
            session = imported(text_at(fields, "session_key"))
        except ValueError:
            return None
        if session.session_id != session_id:
            return None
        signing_key = text_at(fields, "sender_claimed_keys", "ed25519")
        key = room_key(session, room_id, "", text_at(fields, "sender_key"), signing_key)
        origin = section(fields, _ORIGIN)
        claimed = key._replace(
            owner=text_at(origin, "owner"), cross_signed=origin.get("cross_signed") is True
        )
        given = text_at(origin, "mac").encode(errors="replace")
        return claimed if bytes_eq(given, self._vouch(claimed).encode()) else key

    def _vouch(self, key: RoomKey) -> str:
        """Anyone can encrypt to a backup, so whose key it is needs the secret's own word."""
        mac_key = mac(self._secret, _ORIGIN.encode())
        fields = [*key[:-1], bool(key.cross_signed)]
        return to_base64(mac(mac_key, encode({"key": fields})))


class Backup:
    def __init__(self, client: Client, account: Account) -> None:
        self.due = asyncio.Event()
        self._client = client
        self._account = account
        self._db = account.db
        self._looked: Recent[tuple[str, str, str], float] = Recent(5000)
        self._down_until = 0.0

    async def upload(self) -> bool:
        """Send what the backup lacks. False if the server has replaced or deleted it."""
        while (current := self._current()) and (
            keys := await self._db.read(lambda tx: room_keys.not_backed_up(tx, _KEYS_PER_REQUEST))
        ):
            version, backup_key = current
            rooms: Json = {}
            for key in keys:
                room = rooms.setdefault(key.room_id, {"sessions": {}})
                room["sessions"][key.session_id] = backup_key.seal(key)
            try:
                await self._client.request(
                    "PUT", "room_keys", "keys", query={"version": version}, body={"rooms": rooms}
                )
            except MatrixError as error:
                if error.status in (403, 404) and not error.passing:
                    return False
                raise
            if text_at(self._account.facts, "backup", "version") == version:
                await self._db.write(lambda tx: room_keys.mark_backed_up(tx, keys))
        return True

    async def fetch(self, room_id: str, session_id: str) -> None:
        """Bring one key into the store, if the backup has it."""
        if not (current := self._current()):
            return
        version, backup_key = current
        name, now = (version, room_id, session_id), self._client.clock.monotonic()
        if (looked := self._looked.get(name)) is not None and now - looked < _LOOK_AGAIN_S:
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
            if error.passing:
                self._down_until = self._client.clock.monotonic() + _OUTAGE_S
                raise
            entry = {}
        key = backup_key.open(room_id, session_id, entry)
        if key:
            await self._db.write(lambda tx: room_keys.add(tx, key, backed_up=True))
        elif entry:
            log.warning("The key backup's entry for a session in %r is damaged.", room_id)
        self._looked.put(name, now)

    async def fetch_all(self) -> None:
        if not (current := self._current()):
            return
        version, backup_key = current
        try:
            answer = await self._client.persist(
                "GET", "room_keys", "keys", query={"version": version}, timeout=300
            )
        except MatrixError as error:
            if error.absent:
                return
            raise
        keys = [
            backup_key.open(room_id, session_id, entry)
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
    try:
        return await client.request("GET", "room_keys", "version")
    except MatrixError as error:
        if error.absent:
            return None
        raise
