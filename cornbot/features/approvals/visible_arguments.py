"""Show a tool call's arguments so that an operator sees every character of them.

The model chose the arguments, and may have been misled by something that it read. So nothing in
them may be invisible, or be pushed out of sight by blank space.
"""

import json
import re
from dataclasses import dataclass

from cornbot.core.ids import Json

_SHOWN_FIRST = ("path", "command", "old_text")
# Characters that count as printable but draw nothing. An emoji may have a variation selector.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0d\uffa0\ufffc"
    r"\U0001d159\U000e0100-\U000e01ef]|(?<![^\s\ufe0e\ufe0f])[\ufe0e\ufe0f]"
)
# A gap, an indent or empty lines could push the rest out of sight.
_GAP = re.compile(r"(?<=\S) {16,}")
_PADDING = re.compile(rf"{_GAP.pattern}| {{33}}|\n(?: *\n){{4}}")
_PHONE_COLUMNS = 40


@dataclass(frozen=True, slots=True)
class VisibleArgument:
    """One argument as plain text in which every character can be seen."""

    name: str
    label: str
    """The text shown after the name. It gives the value's size, or says that the value is JSON."""
    text: str


def visible_arguments(arguments: Json) -> list[VisibleArgument]:
    shown = []
    for key in sorted(arguments, key=lambda key: (key not in _SHOWN_FIRST, key != "path", key)):
        value = arguments[key]
        if isinstance(value, str) and _is_visible(value):
            label, text = _size(value), value
        else:
            # JSON escapes make visible the characters that would hide or reorder text.
            label, text = " (JSON)", visible_json(value, ensure_ascii=False)
            text = text if _is_visible(text) else visible_json(value)
        shown.append(VisibleArgument(json.dumps(key)[1:-1], label, text))
    return shown


def visible_diff_line(line: str) -> str:
    """Escape a line of a diff if it could hide something."""
    return (
        line[0] + visible_json(line[1:]) if line[1:].strip(" ") and not _is_visible(line) else line
    )


def _is_visible(text: str) -> bool:
    if _BLANK.search(text) or _PADDING.search(text.expandtabs(4)):
        return False
    return bool(text.strip()) and text.replace("\n", "").replace("\t", "").isprintable()


def _size(text: str) -> str:
    """Return a value's size for its label, if a client might show only its start."""
    if (lines := len(text.splitlines())) > 1:
        return f" ({lines:,} lines, {len(text):,} characters)"
    return f" ({len(text):,} characters)" if len(text) > _PHONE_COLUMNS else ""


def visible_json(value: object, *, ensure_ascii: bool = True) -> str:
    # In this JSON, a long run of spaces after other text can occur only inside a string, so it is
    # safe to escape it.
    text = json.dumps(value, ensure_ascii=ensure_ascii, indent=1)
    return _GAP.sub(lambda gap: r"\u0020" * len(gap[0]), text)
