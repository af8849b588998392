"""Matrix secret storage: secrets in the account's data, encrypted with the recovery key.

The format is the specification's, so Element and cornbot can each open what the other wrote.
"""

import base64
import hmac
import secrets
from collections.abc import Iterable
from typing import Self

from Crypto.Cipher import AES
from Crypto.Hash import SHA256
from Crypto.Protocol.KDF import HKDF

from cornbot.core.errors import MatrixError
from cornbot.core.ids import Json
from cornbot.core.json_access import section, text_at
from cornbot.matrix.client import Client
from cornbot.matrix.crypto.signing import from_base64, mac

_ALGORITHM = "m.secret_storage.v1.aes-hmac-sha2"
_DEFAULT_KEY = "m.secret_storage.default_key"


class SecretStorage:
    """The account's secret storage, opened with its key. Get one from `unlock` or `create`."""

    def __init__(self, client: Client, key_id: str, key: bytes) -> None:
        self._client = client
        self._key_id = key_id
        self.key = key

    @staticmethod
    async def default_key_id(client: Client) -> str:
        """Return the id of the default storage key, or "" if the account has no secret storage."""
        return text_at(await account_data(client, _DEFAULT_KEY), "key")

    @classmethod
    async def unlock(cls, client: Client, key_id: str, keys: Iterable[bytes]) -> Self | None:
        """Return the storage opened with the first of `keys` that fits, or None."""
        description = await account_data(client, f"m.secret_storage.key.{key_id}")
        if description.get("algorithm") != _ALGORITHM:
            return None
        for key in keys:
            storage = cls(client, key_id, key)
            if "mac" in description:
                if matches(key, description):
                    return storage
            # The description's "mac" is optional. Without it, test the key by decrypting a secret.
            elif await storage.get("m.cross_signing.self_signing"):
                return storage
        return None

    @classmethod
    async def create(cls, client: Client, key: bytes) -> Self:
        key_id = secrets.token_hex(16)
        check = encrypt(key, "", bytes(32))
        description = {"algorithm": _ALGORITHM, "iv": check["iv"], "mac": check["mac"]}
        await set_account_data(client, f"m.secret_storage.key.{key_id}", description)
        await set_account_data(client, _DEFAULT_KEY, {"key": key_id})
        return cls(client, key_id, key)

    async def get(self, name: str) -> str | None:
        """Return None if the secret is absent, damaged or encrypted with another key."""
        encrypted = section(await account_data(self._client, name), "encrypted", self._key_id)
        secret = decrypt(self.key, name, encrypted)
        return None if secret is None else secret.decode(errors="replace")

    async def put(self, name: str, secret: str) -> None:
        content = {"encrypted": {self._key_id: encrypt(self.key, name, secret.encode())}}
        await set_account_data(self._client, name, content)


async def account_data(client: Client, kind: str) -> Json:
    try:
        return await client.request("GET", "user", client.user_id, "account_data", kind)
    except MatrixError as error:
        if error.is_not_found:
            return {}
        raise


async def set_account_data(client: Client, kind: str, content: Json) -> None:
    await client.request("PUT", "user", client.user_id, "account_data", kind, body=content)


def encrypt(key: bytes, name: str, secret: bytes) -> Json:
    iv = bytearray(secrets.token_bytes(16))
    iv[8] &= 0x7F  # Some clients count in 64 bits only, and must not overflow.
    aes_key, mac_key = _derive(key, name)
    ciphertext = _ctr(aes_key, bytes(iv), secret)
    parts = {
        "iv": bytes(iv),
        "ciphertext": ciphertext,
        "mac": mac(mac_key, ciphertext),
    }
    return {part: base64.b64encode(value).decode() for part, value in parts.items()}


def decrypt(key: bytes, name: str, encrypted: Json) -> bytes | None:
    aes_key, mac_key = _derive(key, name)
    try:
        iv, ciphertext, given = (
            from_base64(text_at(encrypted, n)) for n in ("iv", "ciphertext", "mac")
        )
        if hmac.compare_digest(given, mac(mac_key, ciphertext)):
            return _ctr(aes_key, iv, ciphertext)
    except ValueError:
        pass
    return None


def matches(key: bytes, description: Json) -> bool:
    """Whether `key` passes the check value in a storage key's description."""
    aes_key, mac_key = _derive(key, "")
    try:
        zeros = _ctr(aes_key, from_base64(text_at(description, "iv")), bytes(32))
        expected = from_base64(text_at(description, "mac"))
    except ValueError:
        return False
    return hmac.compare_digest(expected, mac(mac_key, zeros))


def _derive(key: bytes, name: str) -> tuple[bytes, bytes]:
    derived = HKDF(key, 64, salt=bytes(32), hashmod=SHA256, context=name.encode())
    assert isinstance(derived, bytes)
    return derived[:32], derived[32:]


def _ctr(key: bytes, iv: bytes, data: bytes) -> bytes:
    return AES.new(key, AES.MODE_CTR, nonce=b"", initial_value=iv).encrypt(data)
