"""Escape the characters that a text column cannot hold, and restore them on reading."""

import re
from collections.abc import Sequence

from cornbot.db.interface import Row

# PostgreSQL refuses NUL, and no driver can encode a lone surrogate. The escape character is
# U+FFFF, which Unicode never assigns, so ordinary text is stored unchanged.
_MARK = "\uffff"
_UNSTORABLE = re.compile("[\x00\ud800-\udfff\uffff]")
_ESCAPED = re.compile("\uffff([0-9a-f]{4})")


def escape(params: Sequence[object]) -> list[object]:
    return [_escape(value) if isinstance(value, str) else _bool_to_int(value) for value in params]


def unescape(row: Row) -> Row:
    for value in row:
        if type(value) is str and _MARK in value:
            return tuple(map(_unescape, row))
    return row


def _unescape(value: object) -> object:
    if not isinstance(value, str):
        return value
    return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), value)


def _escape(text: str) -> str:
    if text.isascii() and "\x00" not in text:
        return str(text)
    return _UNSTORABLE.sub(lambda found: f"{_MARK}{ord(found[0]):04x}", text)


def _bool_to_int(value: object) -> object:
    # Flags are stored as integers, which is the one form that both databases take.
    return int(value) if isinstance(value, bool) else value
