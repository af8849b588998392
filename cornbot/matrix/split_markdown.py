"""Split long Markdown into parts that each fit in one event."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from markdown_it.token import Token

from cornbot.core.ids import Json
from cornbot.matrix.markdown_parser import parse
from cornbot.matrix.render import normalise, render

# An event may have 65,536 bytes. Of those, 8 KiB are reserved for relations, metadata and an edit's
# fallback text. In an encrypted event, base64 takes a quarter of the rest. The server also adds
# fields of its own.
CONTENT_BYTES = 40_000
_LONGEST_PART = 16_000
# No text this short can render to more than CONTENT_BYTES.
_SURELY_FITS = 120
_CONTAINER_MARKS = re.compile(r"(?:[ \t>]|[-*+](?=\s)|\d{1,9}[.)](?=\s))*")


class Part(NamedTuple):
    """One message's share of a text, and its rendered content."""

    markdown: str
    content: Json
    end: int
    """The offset in the normalised text at which this part ends."""


def split(markdown: str) -> list[Part]:
    """Return at least one part. A code block that is cut is closed, and reopened in the next."""
    return list(iter_parts(markdown))


def iter_parts(markdown: str) -> Iterator[Part]:
    """As `split`, but a part is rendered only when it is asked for."""
    rest, size = normalise(markdown), _LONGEST_PART
    total, end, any_part = len(rest), 0, False
    while True:
        text, following, at = (rest, "", len(rest)) if len(rest) <= size else _cut(rest, size)
        content = render(text)
        if size > _SURELY_FITS and len(text) > _SURELY_FITS:
            # Measure the JSON with \u escapes, which is the largest form that it can take.
            weight = len(json.dumps(content))
            if weight > CONTENT_BYTES:
                size = max(_SURELY_FITS, int(min(size, len(text)) * 0.85 * CONTENT_BYTES / weight))
                continue
            if weight < CONTENT_BYTES / 2:
                size = min(_LONGEST_PART, size * 3 // 2)
        else:
            size = min(_LONGEST_PART, size * 2)
        # The position is counted from the end of the text, since `rest` may begin with a repeated
        # fence or table header.
        end = max(end, total - (len(rest) - at))
        if text.strip():
            any_part = True
            yield Part(text, content, end)
        if not following:
            break
        rest = following
    if not any_part:
        yield Part("", render(""), total)


def _cut(text: str, size: int) -> tuple[str, str, int]:
    """Return a part of at most about `size` characters, the rest, and the index of the cut."""
    lines = text[:size].split("\n")
    starts = [0, *accumulate(len(line) + 1 for line in lines[:-1])]
    tokens = parse(text[:size], inline=False)
    at = _choose_cut(text, size, tokens, starts)
    number = bisect_right(starts, at) - 1
    inside_line = at > starts[number]
    around = [
        (token, token.map[0])
        for token in tokens
        if token.map and token.map[0] < number + inside_line and number < token.map[1]
    ]
    closing, opening = _close_and_reopen(around, lines, inside_line)
    if len(opening) > size // 4:
        closing = opening = ""
    return text[:at] + closing, opening + text[at:], at


def _choose_cut(text: str, size: int, tokens: Sequence[Token], starts: Sequence[int]) -> int:
    """Return where to cut: between blocks if possible, else between lines or words."""
    earliest = size // 3
    blocks = [
        starts[token.map[0]]
        for token in tokens
        if token.map and token.level == (1 if token.type == "list_item_open" else 0)
    ]
    # The last line is cut short, so the parser may have misread it.
    whole_lines = [
        start
        for start, end in pairwise(starts)
        if start > earliest and text[start:end].strip("> \t\n")
    ]
    if whole_lines:
        return max(
            (at for at in blocks if earliest < at <= whole_lines[-1]), default=whole_lines[-1]
        )
    at = text.rfind(" ", earliest, size) + 1 or size
    # The text after the cut starts a new line, so it must not begin like a code fence.
    while at > size - 50 > earliest and text[at] in "`~ \t":
        at -= 1
    return at


def _close_and_reopen(
    around: Sequence[tuple[Token, int]], lines: Sequence[str], inside_line: bool
) -> tuple[str, str]:
    """Return the text that closes the blocks open at a cut, and the text that reopens them."""
    closing = opening = ""
    own_line = None
    for token, first in around:
        line = lines[first]
        if token.type == "fence":
            indent = re.sub(r"[^>\s]", " ", line[: line.index(token.markup)])
            closing = "\n" * inside_line + indent + token.markup
            opening, own_line = line + "\n" + indent * inside_line, first
        elif token.type == "table_open" and any(t.type == "tbody_open" for t, _ in around):
            opening, own_line = f"{line}\n{lines[first + 1]}\n", first
    # Repeat the markers of the enclosing list items, or indented text would be parsed as code.
    marks = ""
    for token, first in around:
        if token.type == "list_item_open" and first != own_line:
            found = _CONTAINER_MARKS.match(lines[first] + " ")
            marks += found[0][len(marks) :].rstrip() if found else ""
    if marks:
        opening = f"{marks} " if inside_line and not opening else f"{marks}\n{opening}"
    return closing, opening
