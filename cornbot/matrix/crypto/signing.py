"""Signed JSON, unpadded base64 and HMAC, as Matrix defines them."""

import base64
import hmac
import json
import secrets

from Crypto.Signature import eddsa
from vodozemac import Ed25519PublicKey, Ed25519Signature

from cornbot.core.ids import Json
from cornbot.core.json_access import section, text_at


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode().rstrip("=")


def from_base64(text: str) -> bytes:
    """Decode base64, with or without padding. Raises ValueError."""
    bare = text.rstrip("=")
    return base64.b64decode(bare + "=" * (-len(bare) % 4), validate=True)


def mac(key: bytes, data: bytes) -> bytes:
    return hmac.digest(key, data, "sha256")


def new_seed() -> str:
    return to_base64(secrets.token_bytes(32))


def canonical_json(value: Json) -> bytes:
    """Return the bytes that a signature covers."""
    kept = {name: item for name, item in value.items() if name not in ("signatures", "unsigned")}
    return json.dumps(kept, ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode()


def with_signature(value: Json, user_id: str, key_name: str, signature: str) -> Json:
    mine = {**section(value, "signatures", user_id), f"ed25519:{key_name}": signature}
    return {**value, "signatures": {**section(value, "signatures"), user_id: mine}}


def is_signed(value: Json, user_id: str, key: str, key_name: str | None = None) -> bool:
    """Whether `value` has a valid signature by the Ed25519 `key`.

    For a device's key, pass the device id as `key_name`. For a cross-signing key, leave `key_name`
    out, because the name of such a key is the public key itself.
    """
    signature = text_at(value, "signatures", user_id, f"ed25519:{key_name or key}")
    try:
        Ed25519PublicKey.from_base64(key).verify_signature(
            canonical_json(value), Ed25519Signature.from_base64(signature)
        )
    except (ValueError, RecursionError):
        return False
    return True


class CrossSigningKey:
    """A private cross-signing key. vodozemac has no type for one."""

    def __init__(self, seed: str) -> None:
        key = eddsa.import_private_key(from_base64(seed))
        self._signer = eddsa.new(key, "rfc8032")
        self.public = to_base64(key.public_key().export_key(format="raw"))

    def sign(self, value: Json, user_id: str) -> Json:
        signature = to_base64(self._signer.sign(canonical_json(value)))
        return with_signature(value, user_id, self.public, signature)

    def describe(self, user_id: str, usage: str) -> Json:
        keys = {f"ed25519:{self.public}": self.public}
        return {"user_id": user_id, "usage": [usage], "keys": keys}
