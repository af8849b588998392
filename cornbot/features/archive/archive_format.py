"""An archive's Markdown: front matter, then each message between two invisible marks."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from urllib.parse import quote, unquote

from cornbot.features.archive.times import iso

CUT = "[… earlier part left out …]"
_BEGIN = "<!-- cornbot:begin -->"
# The id follows the text, so that any tail of an archive names every message that it quotes.
_END = re.compile(r"<!-- cornbot:end ([^>\r\n]*) -->")
_MARK = re.compile(r"<!-- cornbot:(?:begin|end [^>\r\n]*) -->(?:\r?\n)?")
_LOOKALIKE = re.compile(r"<!--(?= +cornbot:)")
_FRONT_MATTER = re.compile(
    r"\A[\ufeff\s]*---[ \t]*\r?\n(.*?)^(?:---|\.\.\.)[ \t]*\r?$", re.S | re.M
)
_FIELD = re.compile(r"^(\w+):[ \t]*(.*?)[ \t\r]*$", re.M)
_TITLE = re.compile(r"^title:.*\n(?:[ \t]+.*\n)*", re.M)
_FENCE = re.compile(r"^ {0,3}(`{3,}(?!.*`)|~{3,})(.*)$", re.M)


@dataclass(frozen=True, slots=True)
class Block:
    ids: tuple[str, ...]
    """The message's own id, then every event whose redaction must remove it."""
    speaker: str
    at: float
    text: str


def one_line(text: str, longest: int) -> str:
    """The first line that says something, printable, and cut at a word where possible."""
    lines = ("".join(c if c.isprintable() else " " for c in s[:4096]) for s in text.splitlines())
    line = " ".join(next((line for line in lines if line.strip()), "").split())
    if len(line) <= longest:
        return line
    space = line.rfind(" ", longest // 2, longest)
    return line[: space if space > 0 else longest - 1] + "…"


def front_matter(fields: Mapping[str, str | None]) -> str:
    # A JSON string is a YAML string.
    lines = [f"{k}: {json.dumps(v, ensure_ascii=False)}\n" for k, v in fields.items() if v]
    return f"---\n{''.join(lines)}---\n"


def render(blocks: Iterable[Block]) -> str:
    return "".join(
        f"\n{_BEGIN}\n### {_speaker(block.speaker)} · {iso(block.at)[:16].replace('T', ' ')} UTC"
        f"\n\n{_fenced_in(_LOOKALIKE.sub('<!-- ', block.text))}\n\n"
        f"<!-- cornbot:end {' '.join(map(spelled, block.ids))} -->\n"
        for block in blocks
    )


def fields(text: str) -> dict[str, str]:
    """The front matter's one-line values. People edit it, so it need not be valid YAML."""
    found = _FRONT_MATTER.match(text)
    return {name: _unquoted(value) for name, value in _FIELD.findall(found[1])} if found else {}


def body(text: str) -> str:
    found = _FRONT_MATTER.match(text)
    return text[found.end() :] if found else text


def spelled(message_id: str) -> str:
    """An id as a mark holds it."""
    return quote(message_id, safe="$:+/=", errors="surrogatepass")


def ids_in(text: str) -> list[str]:
    return [unquote(word) for found in _END.findall(text) for word in found.split()]


def visible(text: str) -> str:
    return _MARK.sub("", text).strip()


def without(text: str, event_id: str) -> str:
    """The text less each message that names the event. All else stays, people's notes included."""
    head = _FRONT_MATTER.match(text)
    position = previous = start = head.end() if head else 0
    kept = []
    for end in _END.finditer(text, start):
        if spelled(event_id) in end[1].split():
            kept.append(text[position : max(text.rfind(_BEGIN, previous, end.start()), previous)])
            position = end.end()
        previous = end.end()
    front = text[:start]
    if fields(front).get("opening") == event_id:
        front = _TITLE.sub("", front)
    return front + "".join(kept) + text[position:]


def tail(text: str, chars: int, *, whole: bool) -> str:
    """The end of `text`, marks kept, that shows at most `chars` characters.

    `whole` says that `text` starts where the archive does. Any cut is marked.
    """
    text = body(text) if whole else text
    if whole and len(visible(text)) <= chars:
        return text.strip()
    marked = f"{CUT}\n" if chars > 2 * len(CUT) else "…"
    room = budget = chars - len(marked)
    # A stretch from the middle of a file opens with part of a line, perhaps of a mark.
    lines = text.rstrip().split("\n")
    if not whole and len(lines) > 1 and len(lines[0]) < 256:
        del lines[0]
    kept: list[str] = []
    for line in reversed(lines):
        shown = _MARK.sub("", line)
        cost = 0 if line and not shown else len(shown) + 1
        if cost > room:
            # Cut inside the line only where cutting before it would waste most of the excerpt.
            if room > budget // 2:
                marks = "".join(found[0] for found in _END.finditer(line))
                kept.append(shown[len(shown) - room + 1 :] + marks)
            break
        kept.append(line)
        room -= cost
    return marked + "\n".join(reversed(kept))


def _speaker(name: str) -> str:
    return re.sub(r"([\\`*\[\]<>#])", r"\\\1", one_line(name, 120))


def _fenced_in(text: str) -> str:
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
