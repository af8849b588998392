"""Turn the bytes of a file into text."""

import json
import re
from dataclasses import dataclass

# These encodings give some ASCII bytes another meaning. They are excluded, because chardet may pick
# one of them for a file that only mentions its name.
_ENCODINGS_THAT_CHANGE_ASCII = (
    "iso2022_jp_2",
    "iso2022_jp_2004",
    "iso2022_jp_ext",
    "iso2022_kr",
    "shift_jis_2004",
)


@dataclass(frozen=True, slots=True)
class DecodedText:
    text: str
    """Without a byte order mark, and with every line ending as `\\n`."""

    encoding: str
    """The name of the Python codec."""

    is_guess: bool
    """True unless the bytes are valid UTF-8, UTF-16 or UTF-32. A guess may be wrong in any
    character outside ASCII."""

    is_binary: bool = False
    """True if the bytes are not text at all: a picture or a program, for example."""


def decode_unicode(data: bytes, errors: str = "strict") -> str:
    """Decode UTF-8, UTF-16 or UTF-32. Raises UnicodeDecodeError for anything else.

    This never guesses a code page, so use it where each character matters, as in a password.
    """
    return _normalize(data.decode(json.detect_encoding(data), errors))


def decode_text(data: bytes) -> DecodedText:
    """Decode a file, or the start of one, in the encoding that chardet detects.

    Bytes that do not fit become U+FFFD. chardet takes a moment to load, so call this in a thread.
    """
    import chardet

    # With the code pages of DOS and old Macs to choose from, chardet reads short French as Hebrew.
    era = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO
    found = chardet.detect(
        data,
        encoding_era=era,
        exclude_encodings=_ENCODINGS_THAT_CHANGE_ASCII,
        max_bytes=len(data) + 1,
        prefer_superset=True,
        compat_names=False,
    )
    # chardet returns None for some text too, such as a log with colour codes or "BMI,weight".
    encoding = found["encoding"] or "utf-8"
    text = data.decode(encoding, "replace")
    if text.isascii() and len(text) == len(data):
        # Most encodings fit plain ASCII. Text that is added to such a file should be UTF-8.
        encoding = "utf-8"
    is_certain = encoding.startswith("utf") and "\ufffd" not in text
    is_binary = found["encoding"] is None and "\0" in text
    return DecodedText(_normalize(text), encoding, not is_certain, is_binary)


def _normalize(text: str) -> str:
    # Some Windows tools end a file with Ctrl-Z, or double the carriage returns.
    return re.sub(r"\r\r?\n|\r", "\n", text.lstrip("\ufeff").removesuffix("\x1a"))
