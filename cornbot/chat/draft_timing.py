"""When a growing answer is worth showing."""

import re

MOST_EVENTS = 29
"""Drafts for one message, the first included; the final text is one edit more."""

_WHOLE_WITHIN_S = 0.7
_OPEN_BY_S = 2.0
_FIRST_GAP_S = 1.0
_GROWTH = 1.2
_SENTENCE_END = re.compile(
    r"""(?<!\d)[.!?…]["')\]*_]*(?=\s|$)|(?<=\S )\d+[.!?](?= [A-Z])|[。！？]|\S(?=\n\n)"""
)


def opening(text: str, since_first_s: float) -> str | None:
    """The words to open with. A phone notifies on them alone, so they should say something."""
    if since_first_s < _WHOLE_WITHIN_S or not text.strip():
        return None
    if ends := [found.end() for found in _SENTENCE_END.finditer(text)]:
        return text[: ends[-1]]
    return text if since_first_s >= _OPEN_BY_S else None


def gap(events_sent: int) -> float:
    """The seconds to leave after so many drafts. Together they span a quarter of an hour."""
    return (
        float("inf") if events_sent >= MOST_EVENTS else _FIRST_GAP_S * _GROWTH ** (events_sent - 1)
    )
