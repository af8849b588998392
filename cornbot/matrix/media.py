"""Download and upload attachments, with the encryption that encrypted rooms need."""

import asyncio
import base64
import hashlib
import hmac
import re
import secrets

from Crypto.Cipher import AES

from cornbot.core.errors import MatrixError, Refused
from cornbot.core.ids import Json
from cornbot.core.json_access import section, text_at
from cornbot.matrix.client import Client
from cornbot.matrix.crypto.signing import from_base64, to_base64

_MXC = re.compile(r"mxc://([A-Za-z0-9.:\[\]-]+)/([A-Za-z0-9_=-]+)")
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+(;[ -~]*)?", re.ASCII)
_TIMEOUT_S = 120


async def download(client: Client, content: Json, limit: int) -> bytes:
    """Return the file that a message's content points at, decrypted.

    Raises Refused if it is damaged or larger than `limit` bytes, and MatrixError.
    """
    file = section(content, "file")
    address = _MXC.fullmatch(text_at(file or content, "url"))
    if not address:
        raise Refused("That attachment has no valid address. Please send it again.")
    stated = section(content, "info").get("size")
    if isinstance(stated, int) and stated > limit:
        raise _too_large(limit)
    try:
        data = await _read(client, "client/v1", ("media", "download", *address.groups()), limit)
    except MatrixError as error:
        # Servers from before authenticated media do not know the endpoint.
        if error.status not in (400, 404, 405) or error.errcode not in ("M_UNRECOGNIZED", ""):
            raise
        data = await _read(client, "media/v3", ("download", *address.groups()), limit)
    return await asyncio.to_thread(decrypt_file, data, file) if file else data


async def upload(client: Client, data: bytes, media_type: str, name: str, encrypted: bool) -> Json:
    """Upload a file, and return the `url` or `file` field for the event's content."""
    keys: Json = {}
    if encrypted:
        data, keys = await asyncio.to_thread(encrypt_file, data)
    if encrypted or not _MEDIA_TYPE.fullmatch(media_type):
        media_type = "application/octet-stream"
    async with client.exchange(
        "POST",
        "upload",
        api="media/v3",
        data=data,
        media_type=media_type,
        query={"filename": None if encrypted else name},
        timeout=_TIMEOUT_S,
    ) as response:
        url = text_at(await client.read_json(response), "content_uri")
    if not url:
        raise MatrixError(f"{client.homeserver} took the file, but gave no address for it.")
    return {"file": {**keys, "url": url}} if encrypted else {"url": url}


def encrypt_file(data: bytes) -> tuple[bytes, Json]:
    """Return the ciphertext, and the `file` field of an event's content without its `url`."""
    key, iv = secrets.token_bytes(32), secrets.token_bytes(8) + bytes(8)
    ciphertext = AES.new(key, AES.MODE_CTR, nonce=b"", initial_value=iv).encrypt(data)
    web_key = {
        "kty": "oct",
        "alg": "A256CTR",
        "ext": True,
        "key_ops": ["encrypt", "decrypt"],
        "k": base64.urlsafe_b64encode(key).decode().rstrip("="),
    }
    hashes = {"sha256": to_base64(hashlib.sha256(ciphertext).digest())}
    return ciphertext, {"v": "v2", "key": web_key, "iv": to_base64(iv), "hashes": hashes}


def decrypt_file(ciphertext: bytes, file: Json) -> bytes:
    try:
        key = from_base64(text_at(file, "key", "k").replace("-", "+").replace("_", "/"))
        digest = from_base64(text_at(file, "hashes", "sha256"))
        iv = from_base64(text_at(file, "iv"))
        if len(key) == 32 and hmac.compare_digest(digest, hashlib.sha256(ciphertext).digest()):
            return AES.new(key, AES.MODE_CTR, nonce=b"", initial_value=iv).decrypt(ciphertext)
    except ValueError:
        pass
    raise Refused("That attachment is damaged and cannot be decrypted. Please send it again.")


async def _read(client: Client, api: str, path: tuple[str, ...], limit: int) -> bytes:
    async with client.exchange("GET", *path, api=api, timeout=_TIMEOUT_S) as response:
        if (response.content_length or 0) > limit:
            raise _too_large(limit)
        data = bytearray()
        async for chunk in response.content.iter_any():
            data += chunk
            if len(data) > limit:
                raise _too_large(limit)
        return bytes(data)


def _too_large(limit: int) -> Refused:
    return Refused(
        f"That attachment is larger than {limit:,} bytes (limits.attachment_bytes). "
        "Send a smaller one."
    )
