"""Create or join the account's cross-signing identity, secret storage and key backup.

An identity is three signing keys. The master key signs the other two, and the self-signing key
signs the account's devices, which is what makes other clients trust them. The private keys
("seeds") and the backup's private key are kept in the encryption store, and also in secret storage
on the homeserver, encrypted with the recovery key.

An existing identity is never replaced here; only identity_reset.py does that. Without its keys, the
bot logs a warning and runs unsigned. A parameter named `listed` is the /keys/query answer for the
bot's own account.
"""

import asyncio
import logging
import secrets
from pathlib import Path

from cornbot.config.settings import MatrixSettings
from cornbot.core.errors import ConfigError, MatrixError
from cornbot.core.ids import Json
from cornbot.core.json_access import section, text_at
from cornbot.core.private_files import write_private
from cornbot.db.encryption import room_keys
from cornbot.matrix.client import Client
from cornbot.matrix.crypto import recovery_key
from cornbot.matrix.crypto.account import Account
from cornbot.matrix.crypto.devices import cross_signing_key
from cornbot.matrix.crypto.key_backup import ALGORITHM, BackupKey, current_version
from cornbot.matrix.crypto.secret_storage import SecretStorage
from cornbot.matrix.crypto.signing import CrossSigningKey, is_signed, new_seed

log = logging.getLogger(__name__)

USAGES = ("master", "self_signing", "user_signing")
BACKUP_SECRET = "m.megolm_backup.v1"
RECOVERY_ADVICE = (
    "Set matrix.recovery_key to the account's recovery key. If that is lost, stop cornbot and run "
    "`cornbot reset-identity`."
)


class Identity:
    """Sets up cross-signing, secret storage and the key backup for the bot's account.

    Each method first checks what already exists, so it can be repeated after an interruption.
    """

    def __init__(
        self, client: Client, account: Account, settings: MatrixSettings, folder: Path
    ) -> None:
        self._client = client
        self._account = account
        self._settings = settings
        self._folder = folder
        self._keys = recovery_key.load_keys(settings, folder)

    async def unlock(self, *, require_recovery_key: bool) -> SecretStorage | None:
        """Open the account's secret storage. Return None if it has none, or no key fits.

        A wrong matrix.recovery_key is logged. With `require_recovery_key` it raises ConfigError,
        unless the key that cornbot saved fits.
        """
        client = self._client
        if not (key_id := await SecretStorage.default_key_id(client)):
            return None
        storage = await SecretStorage.unlock(client, key_id, self._keys)
        if self._settings.recovery_key and not (storage and storage.key == self._keys[0]):
            wrong = (
                f"matrix.recovery_key does not open the secret storage of {client.user_id}. "
                "Set it to the account's present recovery key"
            )
            if require_recovery_key and not storage:
                raise ConfigError(f"{wrong}. If that is lost, run `cornbot reset-identity`.")
            log.warning("%s.", wrong)
        return storage

    async def open_or_create_storage(
        self, listed: Json, *, require_recovery_key: bool
    ) -> SecretStorage | None:
        """Open secret storage, or create it unless another client holds the identity."""
        client = self._client
        if await SecretStorage.default_key_id(client):
            return await self.unlock(require_recovery_key=require_recovery_key)
        # Another client holds the identity's keys, so only that client can put them in storage.
        if cross_signing_key(listed, client.user_id, "master") and not self._holds_self_signing_key(
            listed
        ):
            return None
        key = self._keys[0] if self._keys else await self.new_recovery_key()
        return await SecretStorage.create(client, key)

    async def new_recovery_key(self) -> bytes:
        key, path = secrets.token_bytes(32), self._folder / recovery_key.FILE_NAME
        await asyncio.to_thread(write_private, path, recovery_key.to_text(key) + "\n")
        self._keys = [key]
        log.warning(
            "Saved a new recovery key in %s. Keep a copy somewhere else: if this folder is lost, "
            "only that key brings back the bot's identity and its encrypted history.",
            path,
        )
        return key

    async def sign_device(self, listed: Json, storage: SecretStorage | None) -> None:
        """Cross-sign this device, first creating the identity or recovering its keys."""
        account, user_id = self._account, self._client.user_id
        if not cross_signing_key(listed, user_id, "master"):
            # Stored keys are never overwritten, even if the server no longer lists them.
            seeds = {usage: new_seed() for usage in USAGES} | self._seeds
            await self.save_seeds(seeds | await _stored_seeds(storage), storage)
            await self._client.request(
                "POST", "keys", "device_signing", "upload", body=public_keys(user_id, self._seeds)
            )
        elif not self._holds_self_signing_key(listed):
            await self._recover(listed, storage)
            if not self._holds_self_signing_key(listed):
                await self._use_existing_signature(listed)
                return
        elif storage and not await storage.get("m.cross_signing.self_signing"):
            await self.save_seeds(self._seeds, storage)
        await self.sign(section(listed, "device_keys", user_id, account.device_id))

    async def save_seeds(self, seeds: dict[str, str], storage: SecretStorage | None) -> None:
        await self._account.save(seeds=seeds)
        if storage:
            for usage, seed in seeds.items():
                await storage.put(f"m.cross_signing.{usage}", seed)

    async def join_backup(self, storage: SecretStorage | None) -> None:
        """Use the account's key backup if its key is known, or create one if there is none."""
        version = await current_version(self._client)
        known = self._account.facts.get("backup")
        secret = text_at(known, "secret")
        if storage and not (version and opens_backup(secret, version)):
            secret = await storage.get(BACKUP_SECRET) or ""
            if not version:
                await self.start_backup(storage)
                return
        elif storage and not await storage.get(BACKUP_SECRET):
            await storage.put(BACKUP_SECRET, secret)
        if version and opens_backup(secret, version):
            await self._use_backup(text_at(version, "version"), secret)
            return
        # A backup whose key is unknown could be anybody's, so nothing is put into it.
        if known:
            await self._account.save(backup=None)
        log.warning(
            "Room keys are not backed up: cornbot cannot open the key backup. %s", RECOVERY_ADVICE
        )

    async def start_backup(self, storage: SecretStorage) -> None:
        secret, user_id = new_seed(), self._client.user_id
        await storage.put(BACKUP_SECRET, secret)
        auth = (await self._account.machine()).sign({"public_key": BackupKey(secret).public})
        if master := self._seeds.get("master"):
            auth = CrossSigningKey(master).sign(auth, user_id)
        body = {"algorithm": ALGORITHM, "auth_data": auth}
        answer = await self._client.request("POST", "room_keys", "version", body=body)
        await self._use_backup(text_at(answer, "version"), secret)

    @property
    def _seeds(self) -> dict[str, str]:
        return section(self._account.facts, "seeds")

    def _holds_self_signing_key(self, listed: Json) -> bool:
        public = cross_signing_key(listed, self._client.user_id, "self_signing")
        return is_seed_of(self._seeds.get("self_signing"), public)

    async def _recover(self, listed: Json, storage: SecretStorage | None) -> None:
        seeds = {
            usage: seed
            for usage, seed in (await _stored_seeds(storage)).items()
            if is_seed_of(seed, cross_signing_key(listed, self._client.user_id, usage))
        }
        if seeds:
            await self._account.save(seeds=seeds)

    async def _use_existing_signature(self, listed: Json) -> None:
        """Without the identity's keys, use a signature made by another client, or else warn."""
        account, user_id = self._account, self._client.user_id
        own = section(listed, "device_keys", user_id, account.device_id)
        if own.get("keys") == account.device_keys["keys"] and is_signed(
            own, user_id, cross_signing_key(listed, user_id, "self_signing")
        ):
            await self._use_signatures(own["signatures"])
            return
        log.warning(
            "This device is not cross-signed, so some clients will keep their keys from it: %s "
            "has an identity whose keys cornbot does not hold. %s",
            user_id,
            RECOVERY_ADVICE,
        )

    async def sign(self, listed_device: Json) -> None:
        """Sign this device with the self-signing key, unless the server has that signature."""
        account, user_id = self._account, self._client.user_id
        signer = CrossSigningKey(self._seeds["self_signing"])
        # Sign our own copy of the keys. The server's copy could have been swapped.
        signed = signer.sign(account.device_keys, user_id)
        if not is_signed(listed_device, user_id, signer.public):
            wanted = (f"ed25519:{account.device_id}", f"ed25519:{signer.public}")
            signed["signatures"] = {user_id: {n: signed["signatures"][user_id][n] for n in wanted}}
            body: Json = {user_id: {account.device_id: signed}}
            answer = await self._client.request("POST", "keys", "signatures", "upload", body=body)
            if answer.get("failures"):
                raise MatrixError("The homeserver refused the device's signature.", status=400)
            log.info("Device %s is now cross-signed.", account.device_id)
        await self._use_signatures(signed["signatures"])

    async def _use_signatures(self, signatures: Json) -> None:
        account = self._account
        if signatures != account.device_keys["signatures"]:
            await account.save(device_keys={**account.device_keys, "signatures": signatures})

    async def _use_backup(self, version: str, secret: str) -> None:
        backup = {"version": version, "secret": secret}
        if backup != self._account.facts.get("backup"):
            await self._account.save(room_keys.mark_none_backed_up, backup=backup)


def public_keys(user_id: str, seeds: dict[str, str]) -> Json:
    """Return the body of /keys/device_signing/upload for these private keys."""
    master = CrossSigningKey(seeds["master"])
    return {
        f"{usage}_key": master.sign(CrossSigningKey(seeds[usage]).describe(user_id, usage), user_id)
        for usage in USAGES
    }


def is_seed_of(seed: str | None, public: str) -> bool:
    return _public_of(seed) == public


def _public_of(seed: str | None) -> str | None:
    try:
        return CrossSigningKey(seed or "").public
    except ValueError:
        return None


async def _stored_seeds(storage: SecretStorage | None) -> dict[str, str]:
    if storage is None:
        return {}
    seeds = {usage: await storage.get(f"m.cross_signing.{usage}") for usage in USAGES}
    return {usage: seed for usage, seed in seeds.items() if seed and _public_of(seed)}


def opens_backup(secret: str, version: Json) -> bool:
    try:
        return BackupKey(secret).matches(version)
    except ValueError:
        return False
