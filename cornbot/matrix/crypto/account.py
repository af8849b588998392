"""Load and save the bot's device keys and other encryption state, keeping a copy in memory."""

import asyncio
import importlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from cornbot.core.ids import Json
from cornbot.core.json_access import section, text_at
from cornbot.db.encryption import keystore
from cornbot.db.interface import Database, Tx
from cornbot.matrix.client import Client

if TYPE_CHECKING:
    from cornbot.matrix.crypto.nio_olm_wrapper import OlmMachine


class Account:
    """The bot's device. `facts` mirrors the store's table of that name; change it with `save`.

    user_id, device_id   whom the store belongs to
    account              the pickled Olm account, with its private one-time keys
    bare_account         the same as it was created, before it had one-time keys
    device_keys          the signed public keys
    fallback_key         a fallback key whose upload is not confirmed yet
    fallback_key_at      when the last one was uploaded
    introduced           whether the device's first set-up is complete
    restored             whether the store came from a backup, and needs new Olm sessions
    seeds                the private cross-signing keys, by usage
    backup               the key backup's version and private key
    """

    def __init__(self, client: Client, db: Database, facts: dict[str, Any]) -> None:
        self.user_id = client.user_id
        self.device_id = client.device_id
        self.db = db
        self.facts = facts
        self._machine: OlmMachine | None = None

    @property
    def device_keys(self) -> Json:
        return section(self.facts, "device_keys")

    @property
    def curve_key(self) -> str:
        return text_at(self.device_keys, "keys", f"curve25519:{self.device_id}")

    @property
    def signing_key(self) -> str:
        return text_at(self.device_keys, "keys", f"ed25519:{self.device_id}")

    async def machine(self) -> "OlmMachine":
        """Return the Olm machine, which is loaded on first use."""
        if self._machine is None:
            loaded = await self._load(self.facts["account"])
            self._machine = self._machine or loaded
        return self._machine

    async def create(self, pickle: str | None = None) -> None:
        """Make new device keys, or adopt those in `pickle`. Olm sessions are dropped."""
        self._machine = machine = await self._load(pickle)
        await self.save(
            keystore.forget_device,
            user_id=self.user_id,
            device_id=self.device_id,
            account=machine.pickle(),
            # This copy goes to secret storage. It has no one-time keys, so it cannot be used to
            # decrypt old messages.
            bare_account=machine.pickle(),
            device_keys=machine.device_keys(),
            fallback_key=None,
            fallback_key_at=0,
            introduced=False,
        )

    async def save(self, also: Callable[[Tx], object] | None = None, /, **facts: Any) -> None:
        """Store facts and flush them to disk. `also` runs in the same transaction."""

        def change(tx: Tx) -> None:
            keystore.set_facts(tx, facts)
            if also:
                also(tx)

        self.facts.update(facts)
        await self.db.write(change, flush=True)

    async def _load(self, pickle: str | None) -> "OlmMachine":
        machine_class = await asyncio.to_thread(_import_machine)
        return machine_class(self.user_id, self.device_id, pickle)


def _import_machine() -> type["OlmMachine"]:
    # nio imports peewee for a store that cornbot does not use. peewee in turn imports psycopg if it
    # is installed, which takes 9 MB. Make that import fail, which peewee tolerates.
    if "psycopg" not in sys.modules:
        sys.modules["psycopg"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("peewee")
        finally:
            sys.modules.pop("psycopg", None)
    from cornbot.matrix.crypto.nio_olm_wrapper import OlmMachine

    return OlmMachine
