"""Keep the homeserver supplied with this device's one-time keys and its fallback key.

Another device claims one of them to start an Olm session with the bot. The fallback key is handed
out when no one-time key is left. Private keys are flushed to disk before the public ones are
uploaded.
"""

import logging

from cornbot.core.errors import MatrixError
from cornbot.core.ids import Json
from cornbot.core.json_access import section
from cornbot.matrix.client import Client
from cornbot.matrix.crypto.account import Account
from cornbot.matrix.crypto.types import ONE_TIME_KEY

log = logging.getLogger(__name__)

_STOCK = 50
_MOST_TO_WITHDRAW = 500
# The account keeps only two fallback keys. Replacing them faster could lose a message in transit.
_FALLBACK_KEY_LIFE_S = 3600


class OneTimeKeys:
    def __init__(self, client: Client, account: Account) -> None:
        self._client = client
        self._account = account
        self._fallback_used = False

    def runs_low(self, sync: Json) -> bool:
        """Read the key counts in a sync, and return whether `top_up` is needed."""
        unused = sync.get("device_unused_fallback_key_types")
        if isinstance(unused, list):
            self._fallback_used = ONE_TIME_KEY not in unused
        counts = sync.get("device_one_time_keys_count")
        few = isinstance(counts, dict) and _count(counts) <= _STOCK // 2
        return few or self._fallback_is_due()

    async def publish(self) -> None:
        """Upload the device's keys, and replace the one-time keys on the server.

        The private halves of the old one-time keys may be missing from the store.
        """
        await self._restock(await self._withdraw(), announce=True)

    async def top_up(self) -> None:
        # Ask for the current count with an empty upload, as a sync's count may be minutes old.
        count = await self._upload({})
        if count > _STOCK // 2 and not self._fallback_is_due():
            return
        try:
            await self._restock(count)
        except MatrixError as error:
            if error.status != 400:
                raise
            log.warning("The server holds one-time keys newer than this store: replacing them.")
            await self.publish()

    def _fallback_is_due(self) -> bool:
        facts = self._account.facts
        age = self._client.clock.now() - facts["fallback_key_at"]
        return bool(facts["fallback_key"]) or (self._fallback_used and age > _FALLBACK_KEY_LIFE_S)

    async def _restock(self, count: int, *, announce: bool = False) -> None:
        account = self._account
        machine = await account.machine()
        body: Json = {"one_time_keys": machine.new_one_time_keys(max(_STOCK - count, 0))}
        if announce:
            body["device_keys"] = machine.device_keys()
        if announce or self._fallback_is_due():
            body["fallback_keys"] = account.facts["fallback_key"] or machine.new_fallback_key()
        await account.save(account=machine.pickle(), fallback_key=body.get("fallback_keys"))
        await self._upload(body)
        if "fallback_keys" in body:
            self._fallback_used = False
            await account.save(fallback_key=None, fallback_key_at=self._client.clock.now())

    async def _withdraw(self) -> int:
        """Remove this device's one-time keys from the server, and return how many remain.

        Matrix has no request that deletes them, so the bot claims them itself.
        """
        client = self._client
        count = await self._upload({})
        claim = {"one_time_keys": {client.user_id: {client.device_id: ONE_TIME_KEY}}}
        for _ in range(min(count, _MOST_TO_WITHDRAW)):
            await client.request("POST", "keys", "claim", body=claim)
        return max(count - _MOST_TO_WITHDRAW, 0)

    async def _upload(self, body: Json) -> int:
        answer = await self._client.request("POST", "keys", "upload", body=body)
        return _count(section(answer, "one_time_key_counts"))


def _count(counts: Json) -> int:
    count = counts.get(ONE_TIME_KEY)
    return count if isinstance(count, int) else 0
