"""Text reduced to the words that a search compares."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

MOST_WORDS = 32
_PASSAGE = 8000
_ONE_LINE = 200
_ACCENTS = re.compile("[\u0300-\u036f]+")
# Scripts written without spaces are indexed by character, and searched as phrases.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_UNSPACED += "\uf900-\ufaff\U00020000-\U0003ffff"
# Indic vowel signs are not \w, yet they belong to their word. Emoji count as words.
_WORD = re.compile(
    f"[{_UNSPACED}\u2600-\u27bf\U0001f300-\U0001faff]"
    f"|(?:[^\\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+"
)
_ASCII_WORD = re.compile("[a-z0-9]+")
_PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_HEADING = re.compile(r"^### (.*) · \d{4}-\d\d-\d\d \d\d:\d\d UTC$", re.M)


def words(text: str) -> list[str]:
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    return _WORD.findall(_plain(text))


def phrases(query: str) -> list[str]:
    """Each space-separated part of the query, as the run of words that must be found."""
    return [" ".join(found) for part in query.split() if (found := words(part))]


def passages(text: str) -> Iterator[str]:
    """What was said, in pieces cut at lines. Headings go, or every archive would match "UTC"."""
    text = _HEADING.sub("", text)
    start = 0
    while start < len(text):
        end = start + _PASSAGE
        if end < len(text):
            cuts = (text.rfind(gap, start + _PASSAGE // 2, end) for gap in "\n 。")
            end = next((cut for cut in cuts if cut > 0), end)
        yield text[start:end]
        start = end


def snippet(passage: str, sought: Sequence[str], chars: int = _ONE_LINE) -> str:
    """One line from the passage, around the place where most of the phrases are found.

    A long snippet runs across messages, so that a question comes with its answer.
    """

    def matches(text: str) -> int:
        held = f" {' '.join(words(text))}"
        return sum(f" {phrase}" in held for phrase in sought)

    lines = [passage] if chars > _ONE_LINE else passage.split("\n")
    line = " ".join(max(lines, key=matches).split())
    if len(line) <= chars:
        return line
    step = chars // 4
    start = max(range(0, len(line), step), key=lambda at: matches(line[at : at + 2 * step]))
    start = max(0, min(start - step, len(line) - chars))
    end = start + chars
    return f"{'…' if start else ''}{line[start:end].strip()}{'…' if end < len(line) else ''}"


def _plain(text: str) -> str:
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).translate(_PLAIN_LETTERS)
