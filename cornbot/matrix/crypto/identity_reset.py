"""Replace the account's cross-signing identity, for `cornbot reset-identity`."""

from collections.abc import Callable
from pathlib import Path

from cornbot.config.settings import MatrixSettings
from cornbot.core.errors import CornbotError, LoginError, MatrixError
from cornbot.core.ids import Json
from cornbot.core.json_access import list_at, text_at
from cornbot.db.encryption import keystore
from cornbot.matrix.client import Client
from cornbot.matrix.crypto.account import Account
from cornbot.matrix.crypto.device_setup import DeviceSetup
from cornbot.matrix.crypto.identity_and_backup_setup import USAGES, Identity, public_keys
from cornbot.matrix.crypto.key_backup import KeyBackup, current_version
from cornbot.matrix.crypto.one_time_keys import OneTimeKeys
from cornbot.matrix.crypto.secret_storage import SecretStorage
from cornbot.matrix.crypto.signing import new_seed

_BROWSER_STAGES = ("m.oauth", "org.matrix.cross_signing_reset")
_APPROVAL_WAIT_S = 600
_ASK_EVERY_S = 2
_UNCHANGED = "The identity is unchanged."


async def reset_identity(
    client: Client, settings: MatrixSettings, folder: Path, show_link: Callable[[str], None]
) -> None:
    """Make new cross-signing keys, a new recovery key and a new key backup.

    The caller must hold the state folder's lock. `show_link` is called if the homeserver wants the
    reset approved in a browser.
    """
    db = await keystore.open_keystore(folder, client.clock)
    try:
        account = Account(client, db, await db.read(keystore.facts))
        identity, backup = Identity(client, account, settings, folder), KeyBackup(client, account)
        setup = DeviceSetup(client, account, OneTimeKeys(client, account), identity, folder)
        await setup.publish_device(require_recovery_key=False)
        # If the old backup can still be opened, fetch its keys, so that they go into the new one.
        if (old := await identity.unlock(require_recovery_key=False)) and await current_version(
            client
        ):
            await identity.join_backup(old)
        await backup.fetch_all()

        # The server may refuse the new keys, so upload them before replacing anything else.
        seeds = {usage: new_seed() for usage in USAGES}
        await _upload(client, settings, public_keys(client.user_id, seeds), show_link)
        storage = await SecretStorage.create(client, await identity.new_recovery_key())
        await identity.save_seeds(seeds, storage)
        await setup.store_device_keys(storage)
        await identity.sign({})
        await identity.start_backup(storage)
        await backup.upload()
        await account.save(introduced=True)
    finally:
        await db.close()


async def _upload(
    client: Client, settings: MatrixSettings, keys: Json, show_link: Callable[[str], None]
) -> None:
    """Upload new cross-signing keys, authenticating by password or browser as asked."""

    async def challenge(auth: Json | None) -> Json | None:
        body = {**keys, "auth": auth} if auth else keys
        try:
            await client.request_with_retry("POST", "keys", "device_signing", "upload", body=body)
        except MatrixError as error:
            if error.status == 401 and "flows" in error.body:
                return error.body
            raise
        return None

    if (asked := await challenge(None)) is None:
        return
    session = {"session": text_at(asked, "session")}
    if link := next(
        filter(None, (text_at(asked, "params", s, "url") for s in _BROWSER_STAGES)), ""
    ):
        show_link(link)
        deadline = client.clock.monotonic() + _APPROVAL_WAIT_S
        while await challenge(session) is not None:
            if client.clock.monotonic() > deadline:
                raise CornbotError(f"Nobody approved the reset within ten minutes. {_UNCHANGED}")
            await client.clock.sleep(_ASK_EVERY_S)
        return
    if not any(list_at(flow, "stages") == ["m.login.password"] for flow in list_at(asked, "flows")):
        raise CornbotError(
            f"The homeserver wants a kind of proof that cornbot cannot give. {_UNCHANGED} Log in "
            f"as {client.user_id} with Element, reset the identity there, and set "
            "matrix.recovery_key to the key that it shows."
        )
    if not settings.password:
        raise LoginError(
            f"The homeserver wants the account's password for this. {_UNCHANGED} "
            "Set matrix.password, then run the command again."
        )
    proof = {
        "type": "m.login.password",
        "identifier": {"type": "m.id.user", "user": client.user_id},
        "password": settings.password.get_secret_value(),
    }
    if await challenge({**session, **proof}) is not None:
        raise LoginError(
            f"Wrong password for {client.user_id}. {_UNCHANGED} Correct matrix.password."
        )
