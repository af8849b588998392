"""This device's own keys, as they are held in the encryption store."""

import asyncio
import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from cornbot.core.ids import Json
from cornbot.matrix.client import Client
from cornbot.matrix.shapes import section, text_at
from cornbot.store import keystore
from cornbot.store.database import Database, Tx

if TYPE_CHECKING:
    from cornbot.matrix.crypto.machine import Machine


class Account:
    def __init__(self, client: Client, db: Database, facts: dict[str, Any]) -> None:
        self.user_id = client.user_id
        self.device_id = client.device_id
        self.db = db
        self.facts = facts
        self._machine: Machine | None = None

    @property
    def device_keys(self) -> Json:
        return section(self.facts, "device_keys")

    @property
    def curve_key(self) -> str:
        return text_at(self.device_keys, "keys", f"curve25519:{self.device_id}")

    @property
    def signing_key(self) -> str:
        return text_at(self.device_keys, "keys", f"ed25519:{self.device_id}")

    async def machine(self) -> "Machine":
        if self._machine is None:
            loaded = await self._load(self.facts["account"])
            self._machine = self._machine or loaded
        return self._machine

    async def create(self, pickle: str | None = None) -> None:
        """Become a new device, or the one that `pickle` was taken from."""
        self._machine = machine = await self._load(pickle)
        await self.remember(
            keystore.forget_device,
            user_id=self.user_id,
            device_id=self.device_id,
            account=machine.pickle(),
            # Without one-time keys it cannot open any past message, so it may be kept elsewhere.
            bare_account=machine.pickle(),
            device_keys=machine.device_keys(),
            fallback_key=None,
            fallback_key_at=0,
            introduced=False,
        )

    async def remember(self, also: Callable[[Tx], object] | None = None, /, **facts: Any) -> None:
        """Store facts so that they survive a power cut, in one transaction with `also`."""

        def change(tx: Tx) -> None:
            keystore.set_facts(tx, facts)
            if also:
                also(tx)

        self.facts.update(facts)
        await self.db.write(change, flush=True)

    async def _load(self, pickle: str | None) -> "Machine":
        module = await asyncio.to_thread(importlib.import_module, f"{__package__}.machine")
        machine: Machine = module.Machine(self.user_id, self.device_id, pickle)
        return machine
