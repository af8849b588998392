"""Read the start of a text file."""

import codecs
import re
from dataclasses import replace

from cornbot.core.text_decoding import DecodedText, decode_text
from cornbot.media.errors import UnreadableError

# The worst case is CRLF in UTF-32, which takes eight bytes and is decoded as one character.
_USUAL_BYTES_PER_CHAR, _MAX_BYTES_PER_CHAR = 2, 8
_MIN_SAMPLE_BYTES = 65_536
_NOT_TEXT = (
    "It is not a kind of file that I can read. "
    "I read pictures, PDFs, office documents, e-books, e-mails, recordings and text files."
)


def read_text(data: bytes, limit: int) -> DecodedText:
    """Return at most `limit` + 1 characters, so that the caller can tell that there was more.

    Raises UnreadableError for binary data. Call it in a thread, as `decode_text` can be slow.
    """
    # Decoding holds the GIL, which delays other rooms. So decode a short sample first, and a longer
    # one only if that was not enough.
    for bytes_per_char in (_USUAL_BYTES_PER_CHAR, _MAX_BYTES_PER_CHAR):
        size = max(_MIN_SAMPLE_BYTES, bytes_per_char * (limit + 2))
        is_whole = len(data) <= size
        decoded = decode_text(data if is_whole else _without_last_character(data[:size]))
        if decoded.is_binary:
            raise UnreadableError(_NOT_TEXT)
        text = decoded.text.replace("\0", "")
        if is_whole or (len(text) > limit and not decoded.is_guess):
            break
    return replace(decoded, text=text[: limit + 1])


def _without_last_character(start: bytes) -> bytes:
    """Drop a UTF-8 character that the cut may have split, which would make the rest invalid."""
    return start[:-4] + re.sub(rb"[\xc2-\xf4][\x80-\xbf]*\Z", b"", start[-4:])


def encoding_name(codec: str) -> str:
    """Return the name that an editor shows for a Python codec, such as Windows-1251 for cp1251."""
    return re.sub(r"^CP(?=125\d$)", "Windows-", codecs.lookup(codec).name.upper())
