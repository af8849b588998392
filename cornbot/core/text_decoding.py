"""Turn the bytes of a file into text."""

import json
import re
from dataclasses import dataclass


class NotText(ValueError):
    """The bytes are not text in any encoding: a picture or a program, for example."""


@dataclass(frozen=True, slots=True)
class DecodedText:
    text: str
    """Without a byte order mark, and with every line ending as `\\n`."""

    encoding: str
    """The name of the Python codec."""

    is_guess: bool
    """True unless the bytes are valid UTF-8, UTF-16 or UTF-32. A guess may be wrong in any
    character outside ASCII."""


def decode_unicode(data: bytes, errors: str = "strict") -> str:
    """Decode UTF-8, UTF-16 or UTF-32. Raises UnicodeDecodeError for anything else.

    This never guesses a code page, so use it where each character matters, as in a password.
    """
    return _normalize(data.decode(json.detect_encoding(data), errors))


def decode_text(data: bytes) -> DecodedText:
    """Decode a file in any encoding, or the start of one. Bytes that do not fit become U+FFFD.

    Raises NotText for binary data. Anything but UTF-8 goes to chardet, which takes half a
    second to load, so call this in a thread when the bytes come from a user.
    """
    # UTF-8 needs no detection, and chardet would take a password that starts with "BM" for a
    # bitmap. Zero bytes are valid UTF-8 too, but they mean UTF-16 or binary data.
    if b"\0" not in data:
        text = data.decode(errors="replace")
        invalid = text.count("\ufffd") - data.count("\ufffd".encode())
        non_ascii = len(text) - len(text.encode("ascii", "ignore"))
        # chardet rules UTF-8 out over one stray byte, which would garble the rest of a log file.
        if invalid <= non_ascii / 10:
            return DecodedText(_normalize(text), "utf-8", is_guess=invalid > 0)

    import chardet

    # With the code pages of DOS and old Macs to choose from, chardet reads short French as Hebrew.
    era = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO
    detected = chardet.detect(data, encoding_era=era, prefer_superset=True, compat_names=False)
    encoding = detected["encoding"]
    if encoding is None:
        raise NotText("This is not text.")
    text = data.decode(encoding, "replace")
    is_certain = encoding.startswith(("utf-16", "utf-32")) and "\ufffd" not in text
    return DecodedText(_normalize(text), encoding, is_guess=not is_certain)


def _normalize(text: str) -> str:
    # Some Windows tools end a file with Ctrl-Z, or double the carriage returns.
    return re.sub(r"\r\r?\n|\r", "\n", text.lstrip("\ufeff").removesuffix("\x1a"))
