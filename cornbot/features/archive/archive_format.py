"""The Markdown format of an archive: front matter, then the messages.

Each message stands between two HTML comments, called markers, which a viewer does not show:

    <!-- cornbot:begin kind=user sender=@kim:example.org at=1772442845.120 -->
    ### Kim · 2026-03-02 09:14 UTC

    We leave on Friday

    <!-- cornbot:end $event -->

The ids come after the text, so that any tail of an archive names every message that it quotes.
Older archives have a bare `<!-- cornbot:begin -->`. People may write their own notes between the
messages. Message text that looks like a marker is given a second space, and so stays text.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from urllib.parse import quote, unquote

from cornbot.core.ids import UserId
from cornbot.core.iso_times import iso, parse_time

CUT = "[… earlier part left out …]"
BOT_NAME = "cornbot"
QUOTE_SUFFIX = ", replying to"

_BEGIN = "<!-- cornbot:begin "
_END = re.compile(r"<!-- cornbot:end ([^>\r\n]*) -->")
_MARKER = re.compile(r"<!-- cornbot:(?:begin|end) [^>\r\n]*?-->(?:\r?\n)?")
_OPENING = re.compile(
    r"(?:<!-- cornbot:begin (?P<details>[^>\r\n]*?)-->)?\s*"
    r"(?:### (?P<speaker>.*) · (?P<minute>[\d-]+ [\d:]+) UTC[ \t\r]*(?:\n|\Z))?"
)
_DETAILS = re.compile(r"kind=(user|assistant|quote)(?: sender=(\S+))? at=(\d{1,11}\.\d+) ")
_LOOKALIKE = re.compile(r"<!--(?= +cornbot:)")
_ESCAPED_LOOKALIKE = re.compile(r"<!-- (?= +cornbot:)")
_FRONT_MATTER = re.compile(
    r"\A[\ufeff\s]*---[ \t]*\r?\n(.*?)^(?:---|\.\.\.)[ \t]*\r?$", re.S | re.M
)
_FIELD = re.compile(r"^(\w+):[ \t]*(.*?)[ \t\r]*$", re.M)
_TITLE = re.compile(r"^title:.*\n(?:[ \t]+.*\n)*", re.M)
_FENCE = re.compile(r"^ {0,3}(`{3,}(?!.*`)|~{3,})(.*)$", re.M)
_USER_ID = re.compile(r"@[^\s:]+:\S+")
_LONGEST_MARKER = 512


class BlockKind(StrEnum):
    USER = "user"
    ASSISTANT = "assistant"
    QUOTE = "quote"
    """Someone else's words, to which the next message replies."""
    NOTE = "note"
    """Text outside the markers. It has no ids, speaker or time, and is never written."""


@dataclass(frozen=True, slots=True)
class Block:
    """One message of an archive."""

    ids: tuple[str, ...]
    """The message's own id, and then the id of each event whose redaction must remove it."""
    speaker: str
    """The name in the heading: a display name, a user id, or the assistant's name."""
    at: float
    """Seconds since the epoch, or 0 if unknown."""
    text: str
    sender: UserId | None = None
    """None for an assistant, and where the archive gives only a name."""
    kind: BlockKind = BlockKind.USER
    is_legacy: bool = False
    """True for an old, bare marker. The sender, kind and time then come from the heading."""


@dataclass(frozen=True, slots=True)
class _Span:
    """Where one message stands in a text, markers included."""

    start: int
    end_marker: re.Match[str]

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(map(unquote, self.end_marker[1].split()))


def one_line(text: str, longest: int) -> str:
    """Return the first line that is not blank, made printable and cut at a word where possible."""
    lines = ("".join(c if c.isprintable() else " " for c in s[:4096]) for s in text.splitlines())
    line = " ".join(next((line for line in lines if line.strip()), "").split())
    if len(line) <= longest:
        return line
    space = line.rfind(" ", longest // 2, longest)
    return line[: space if space > 0 else longest - 1] + "…"


def front_matter(fields: Mapping[str, str | None]) -> str:
    """Return the YAML front matter for the fields that have a value."""
    # A JSON string is a YAML string.
    lines = [f"{k}: {json.dumps(v, ensure_ascii=False)}\n" for k, v in fields.items() if v]
    return f"---\n{''.join(lines)}---\n"


def render(blocks: Iterable[Block]) -> str:
    return "".join(map(_render_block, blocks))


def parse(text: str) -> list[Block]:
    """Split an archive into its messages, and the notes that stand between them."""
    text = body(text)
    blocks, position = [], 0
    for span in _spans(text):
        blocks += _note(text[position : span.start])
        blocks.append(_parse_block(text[span.start : span.end_marker.start()], span.ids))
        position = span.end_marker.end()
    return blocks + _note(text[position:])


def fields(text: str) -> dict[str, str]:
    """Return the front matter's one-line values. People edit it, so it need not be valid YAML."""
    found = _FRONT_MATTER.match(text)
    return {name: _unquoted(value) for name, value in _FIELD.findall(found[1])} if found else {}


def body(text: str) -> str:
    """Return the text after the front matter."""
    found = _FRONT_MATTER.match(text)
    return text[found.end() :] if found else text


def ids_in(text: str) -> list[str]:
    """Return every id that the markers name."""
    return [unquote(word) for found in _END.findall(text) for word in found.split()]


def visible(text: str) -> str:
    """Return the text without its markers."""
    return _MARKER.sub("", text).strip()


def without(text: str, ids: str | Collection[str]) -> str:
    """Remove each message that names one of the ids, and the title if it came from one of them."""
    unwanted = {ids} if isinstance(ids, str) else set(ids)
    rest = body(text)
    front = text[: len(text) - len(rest)]
    if fields(front).get("opening") in unwanted:
        front = _TITLE.sub("", front)
    kept, position = [front], 0
    for span in _spans(rest):
        if not unwanted.isdisjoint(span.ids):
            kept.append(rest[position : span.start])
            position = span.end_marker.end()
    return "".join(kept) + rest[position:]


def tail(text: str, chars: int, *, whole: bool) -> str:
    """Return the end of `text`, with its markers, that shows at most `chars` characters.

    `whole` says that `text` starts where the archive does. A cut is announced by `CUT`.
    """
    text = body(text) if whole else text
    if whole and len(visible(text)) <= chars:
        return text.strip()
    prefix = f"{CUT}\n" if chars > 2 * len(CUT) else "…"
    remaining = budget = chars - len(prefix)
    # Text from the middle of a file begins with a partial line, which may be half of a marker.
    lines = text.rstrip().split("\n")
    if not whole and len(lines) > 1 and len(lines[0]) < _LONGEST_MARKER:
        del lines[0]
    kept: list[str] = []
    for line in reversed(lines):
        shown = _MARKER.sub("", line)
        cost = 0 if line and not shown else len(shown) + 1
        if cost > remaining:
            # Cut inside the line only where cutting before it would waste most of the excerpt.
            if remaining > budget // 2:
                markers = "".join(found[0] for found in _END.finditer(line))
                kept.append(shown[len(shown) - remaining + 1 :] + markers)
            break
        kept.append(line)
        remaining -= cost
    return prefix + "\n".join(reversed(kept))


def _spans(text: str) -> Iterator[_Span]:
    position = 0
    for end in _END.finditer(text):
        # Without a begin marker, as in a tail, the message starts where the last one ended.
        yield _Span(max(text.rfind(_BEGIN, position, end.start()), position), end)
        position = end.end()


def _render_block(block: Block) -> str:
    sender = f" sender={_escape_id(block.sender, '@:')}" if block.sender else ""
    speaker = re.sub(r"([\\`*\[\]<>#])", r"\\\1", one_line(block.speaker, 120))
    # The vault drops zero bytes when it reads, which could join the halves of a false marker.
    text = _LOOKALIKE.sub("<!-- ", block.text.replace("\0", ""))
    ids = " ".join(_escape_id(each, "$:+/=") for each in block.ids)
    return (
        f"\n{_BEGIN}kind={block.kind}{sender} at={block.at:.3f} -->\n"
        f"### {speaker} · {iso(block.at)[:16].replace('T', ' ')} UTC\n\n"
        f"{_close_code_block(text)}\n\n<!-- cornbot:end {ids} -->\n"
    )


def _parse_block(text: str, ids: tuple[str, ...]) -> Block:
    opening = _OPENING.match(text)
    assert opening, "Every part of the pattern is optional."
    speaker = re.sub(r"\\(.)", r"\1", opening["speaker"] or "")
    words = _ESCAPED_LOOKALIKE.sub("<!--", text[opening.end() :]).strip("\n")
    if details := _DETAILS.match(opening["details"] or ""):
        sender = UserId(unquote(details[2])) if details[2] else None
        return Block(ids, speaker, float(details[3]), words, sender, BlockKind(details[1]))
    kind = BlockKind.ASSISTANT if speaker == BOT_NAME else BlockKind.USER
    if ids and ids[0].startswith("quoted-in-"):
        kind = BlockKind.QUOTE
    sender = UserId(speaker) if _USER_ID.fullmatch(speaker) else None
    at = parse_time(opening["minute"]) or 0
    return Block(ids, speaker, at, words, sender, kind, is_legacy=True)


def _note(text: str) -> list[Block]:
    shown = visible(text)
    return [Block((), "", 0, shown, kind=BlockKind.NOTE)] if shown else []


def _escape_id(text: str, safe: str) -> str:
    return quote(text, safe=safe, errors="surrogatepass")


def _close_code_block(text: str) -> str:
    """Close a code block that was left open, which would swallow the rest of the file."""
    opened = ""
    for fence, rest in _FENCE.findall(text):
        if not opened:
            opened = fence
        elif fence.startswith(opened) and not rest.strip():
            opened = ""
    return f"{text}\n{opened}" if opened else text


def _unquoted(value: str) -> str:
    if value.startswith('"'):
        try:
            return str(json.JSONDecoder().raw_decode(value)[0])
        except ValueError:
            pass
    return value.strip("\"'")
