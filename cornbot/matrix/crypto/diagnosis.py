"""Check the bot's encryption for `cornbot doctor`, without changing anything."""

import asyncio
from pathlib import Path

from cornbot.config.settings import MatrixSettings
from cornbot.core.errors import ConfigError, StorageError
from cornbot.core.ids import Json
from cornbot.core.json_access import section, text_at
from cornbot.db.encryption import keystore
from cornbot.matrix.client import Client
from cornbot.matrix.crypto import recovery_key
from cornbot.matrix.crypto.devices import cross_signing_key, parse_devices, query_keys
from cornbot.matrix.crypto.identity_and_backup_setup import (
    BACKUP_SECRET,
    RECOVERY_ADVICE,
    is_seed_of,
    opens_backup,
)
from cornbot.matrix.crypto.key_backup import current_version
from cornbot.matrix.crypto.secret_storage import SecretStorage

_RESTART = "Restart cornbot, which mends this."


async def diagnose(client: Client, settings: MatrixSettings, folder: Path) -> list[str]:
    """Return a message for each fault, with its fix. A bot that has never run has no faults."""
    try:
        keys = recovery_key.load_keys(settings, folder)
        facts = await asyncio.to_thread(keystore.read_facts, folder)
    except (ConfigError, StorageError) as error:
        return [str(error)]
    user_id = client.user_id
    if facts.get("user_id", user_id) != user_id:
        return [
            f"The encryption store in {folder} belongs to {facts['user_id']}. "
            "Correct matrix.user_id, or give this account its own storage.dir."
        ]
    listed, key_id, backup = await asyncio.gather(
        query_keys(client, [user_id]), SecretStorage.default_key_id(client), current_version(client)
    )
    storage = await SecretStorage.unlock(client, key_id, keys) if key_id else None
    faults = []
    if key_id and settings.recovery_key and not (storage and storage.key == keys[0]):
        fix = (
            f"The right one is in {folder / recovery_key.FILE_NAME}."
            if storage
            else RECOVERY_ADVICE
        )
        faults.append(f"matrix.recovery_key does not open the secret storage of {user_id}. {fix}")
    elif key_id and not storage:
        faults.append(f"cornbot has no key to the secret storage of {user_id}. {RECOVERY_ADVICE}")

    async def secrets(name: str, *local: str) -> list[str]:
        return [text_at(facts, *local), (storage and await storage.get(name)) or ""]

    self_signing = cross_signing_key(listed, user_id, "self_signing")
    seeds = await secrets("m.cross_signing.self_signing", "seeds", "self_signing")
    can_sign = not self_signing or any(is_seed_of(seed, self_signing) for seed in seeds)
    if fault := _device_fault(listed, user_id, facts, can_sign):
        faults.append(fault)
    if backup:
        known = await secrets(BACKUP_SECRET, "backup", "secret")
        if not any(opens_backup(secret, backup) for secret in known):
            faults.append(
                f"cornbot cannot open the key backup, so it backs up nothing. {RECOVERY_ADVICE}"
            )
    elif facts.get("introduced"):
        faults.append(f"The server holds no key backup. {_RESTART if storage else RECOVERY_ADVICE}")
    return faults


def _device_fault(listed: Json, user_id: str, facts: Json, can_sign: bool) -> str | None:
    device_id = facts.get("device_id")
    device = next((d for d in parse_devices(listed, user_id) if d.device_id == device_id), None)
    if not can_sign and not (device and device.cross_signed):
        return (
            f"{user_id} has a cross-signing identity whose keys cornbot does not hold, so some "
            f"clients will keep their keys from it. {RECOVERY_ADVICE}"
        )
    if not device_id:
        return None
    published = section(listed, "device_keys", user_id, device_id, "keys")
    if not device or published != section(facts, "device_keys", "keys"):
        return f"The server does not have the keys of device {device_id} as stored. {_RESTART}"
    if not device.cross_signed:
        return (
            f"Device {device_id} is not cross-signed. Restart cornbot; if that does not mend it, "
            "stop cornbot and run `cornbot reset-identity`."
        )
    return None
