"""Read and write recovery keys in the form that people copy: base58, in groups of four."""

from functools import reduce
from operator import xor
from pathlib import Path

from cornbot.config.settings import MatrixSettings
from cornbot.core.errors import ConfigError
from cornbot.core.private_files import read_private

FILE_NAME = "recovery-key.txt"

_ALPHABET = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
_PREFIX = b"\x8b\x01"
_LENGTH = 48


def to_text(key: bytes) -> str:
    body = _PREFIX + key
    number = int.from_bytes(body + bytes([reduce(xor, body)]))
    letters = ""
    while number:
        number, digit = divmod(number, 58)
        letters = _ALPHABET[digit] + letters
    return " ".join(letters[start : start + 4] for start in range(0, len(letters), 4))


def from_text(text: str, source: str = "matrix.recovery_key") -> bytes:
    """Parse a key, ignoring white space. Raises ConfigError, which names `source`."""
    letters = "".join(text.lstrip("\ufeff").split())
    if len(letters) != _LENGTH:
        fault = f"it has {len(letters)} characters instead of {_LENGTH}"
    elif not set(letters) <= set(_ALPHABET):
        fault = "it holds a character that no key has (such as 0, O, I or l)"
    else:
        number = reduce(lambda total, letter: total * 58 + _ALPHABET.index(letter), letters, 0)
        raw = number.to_bytes(36)
        if raw.startswith(b"\0" + _PREFIX) and not reduce(xor, raw):
            return raw[3:-1]
        fault = "a character in it is mistyped"
    raise ConfigError(
        f"{source} is not a recovery key: {fault}. Copy it anew: it is 12 groups of four "
        'characters, and begins with "Es". A security phrase will not do.'
    )


def load_keys(settings: MatrixSettings, folder: Path) -> list[bytes]:
    """Return the keys to try: the configured one first, then the one that cornbot saved."""
    keys = [from_text(settings.recovery_key.get_secret_value())] if settings.recovery_key else []
    if saved := (read_private(folder / FILE_NAME) or "").strip():
        keys.append(from_text(saved, str(folder / FILE_NAME)))
    return keys
