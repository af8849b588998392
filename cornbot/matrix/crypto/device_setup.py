"""Make the encryption store, the login and the homeserver agree on the bot's device.

They can disagree after a first start, a new token, a lost state folder or a restore.
`DeviceSetup.check` runs at every start and once a day. It creates or recovers the device's keys,
publishes them if the homeserver has other ones, cross-signs the device, and joins the key backup.
Every step first looks at what exists, so an interrupted check is simply run again.
docs/encryption.md lists each case and its outcome.
"""

import asyncio
import logging
from pathlib import Path

from cornbot.core.clock import Clock
from cornbot.core.errors import ConfigError, MatrixError
from cornbot.core.ids import Json
from cornbot.core.json_access import section
from cornbot.core.private_files import write_private
from cornbot.db.encryption import keystore, olm_sessions
from cornbot.matrix.client import Client
from cornbot.matrix.crypto.account import Account
from cornbot.matrix.crypto.devices import query_keys
from cornbot.matrix.crypto.identity_and_backup_setup import Identity
from cornbot.matrix.crypto.one_time_keys import OneTimeKeys
from cornbot.matrix.crypto.secret_storage import SecretStorage, account_data, set_account_data
from cornbot.matrix.login import DEVICE_FILE, LOGIN_FILE

log = logging.getLogger(__name__)


class DeviceSetup:
    """Sets the device up. Raises ConfigError where going on would destroy someone's keys."""

    def __init__(
        self,
        client: Client,
        account: Account,
        one_time_keys: OneTimeKeys,
        identity: Identity,
        folder: Path,
    ) -> None:
        self._client = client
        self._account = account
        self._one_time_keys = one_time_keys
        self._identity = identity
        self._folder = folder
        self._store = folder / keystore.FOLDER_NAME
        # The type of the account data that marks the device as cornbot's. That account data also
        # holds the device's long-term keys, encrypted with the recovery key.
        self._record = f"ai.cornball.device.{client.device_id}"

    @property
    def must_run_before_sync(self) -> bool:
        """Whether the device is new or restored. Messages to it are unreadable until `check`."""
        facts, client = self._account.facts, self._client
        is_ours = (facts.get("user_id"), facts.get("device_id")) == (
            client.user_id,
            client.device_id,
        )
        return not (is_ours and facts["introduced"]) or bool(facts.get("restored"))

    async def check(self) -> None:
        listed = await self.publish_device(require_recovery_key=True)
        is_new = not self._account.facts["introduced"]
        await self._join_identity(listed, require_recovery_key=is_new)
        if is_new:
            await self._account.save(introduced=True)

    async def publish_device(self, *, require_recovery_key: bool) -> Json:
        """Create and upload the device's keys as needed.

        Returns the account's /keys/query answer from before the upload.
        """
        account, client = self._account, self._client
        if (owner := account.facts.get("user_id", client.user_id)) != client.user_id:
            raise ConfigError(
                f"The encryption store in {self._store} belongs to {owner}, but matrix.user_id is "
                f"{client.user_id}. Correct that, or give this account its own storage.dir."
            )
        listed = await query_keys(client, [client.user_id])
        devices = section(listed, "device_keys", client.user_id)
        published = section(devices, client.device_id, "keys")
        if account.facts.get("device_id") != client.device_id:
            self._refuse_if_old_device_exists(account.facts.get("device_id"), devices)
            await account.create(
                await self._recover_device_keys(require_recovery_key) if published else None
            )
        is_new = not account.facts["introduced"]
        if is_new:
            await asyncio.to_thread(write_private, self._folder / DEVICE_FILE, client.device_id)
            if not await account_data(client, self._record):
                await set_account_data(client, self._record, {"encrypted": {}})
        if is_new or account.facts.get("restored") or published != account.device_keys["keys"]:
            await self._one_time_keys.publish()
        if account.facts.get("restored"):
            await account.save(olm_sessions.retire_all, restored=False)
            log.info("The encryption store is a restored copy: its sessions will be replaced.")
        return listed

    async def store_device_keys(self, storage: SecretStorage) -> None:
        """Copy the device's long-term keys to secret storage.

        An access token is tied to one device. If the local store is lost, the bot needs these keys
        to continue as that device.
        """
        bare = self._account.facts["bare_account"]
        if await storage.get(self._record) != bare:
            await storage.put(self._record, bare)

    async def _join_identity(self, listed: Json, *, require_recovery_key: bool) -> None:
        try:
            storage = await self._identity.open_or_create_storage(
                listed, require_recovery_key=require_recovery_key
            )
            if storage:
                await self.store_device_keys(storage)
            try:
                await self._identity.sign_device(listed, storage)
            except MatrixError as error:
                if error.transient:
                    raise
                log.warning(
                    "This device is not cross-signed. %s If the server wants that approved, stop "
                    "cornbot and run `cornbot reset-identity`.",
                    error,
                )
            await self._identity.join_backup(storage)
        except MatrixError as error:
            if error.transient:
                raise
            log.warning("The homeserver refuses secret storage or key backup: %s", error)

    def _refuse_if_old_device_exists(self, earlier: str | None, devices: Json) -> None:
        device_id = self._client.device_id
        if earlier in devices:
            raise ConfigError(
                f"The encryption store in {self._store} belongs to device {earlier}, but cornbot "
                f"is logged in as device {device_id}. To go on as {earlier}, use an access token "
                f"of that device, or use the password and delete {self._folder / LOGIN_FILE}. To "
                f"go on as {device_id}, sign {earlier} out: cornbot then carries its keys over."
            )
        if earlier:
            log.warning("Device %s is gone. Its room keys now belong to %s.", earlier, device_id)

    async def _recover_device_keys(self, require_recovery_key: bool) -> str | None:
        """Return the pickle from secret storage, for a device whose keys the store lacks."""
        client = self._client
        if not await account_data(client, self._record):
            raise ConfigError(
                f"Device {client.device_id} has the encryption keys of another client, which "
                "cornbot would destroy. Give cornbot a login of its own: set matrix.password, or "
                "get a new token from POST /_matrix/client/v3/login."
            )
        storage = await self._identity.unlock(require_recovery_key=require_recovery_key)
        if storage and (pickle := await storage.get(self._record)):
            log.info("Recovered the keys of device %s from secret storage.", client.device_id)
            return pickle
        log.warning(
            "The keys of device %s are lost, and clients that knew it will not trust its new ones. "
            "For encrypted rooms, stop cornbot and delete %s; then set matrix.recovery_key, or "
            "get a new device: delete %s, and replace matrix.access_token if you use one.",
            client.device_id,
            self._store,
            self._folder / LOGIN_FILE,
        )
        return None


async def mark_restored(folder: Path, clock: Clock) -> None:
    """Mark a state folder as restored, so that the bot replaces its Olm sessions.

    Call this after restoring a backup and before starting the bot.
    """
    if (folder / keystore.FOLDER_NAME).is_dir():
        db = await keystore.open_keystore(folder, clock)
        try:
            await db.write(lambda tx: keystore.set_facts(tx, {"restored": True}), flush=True)
        finally:
            await db.close()
