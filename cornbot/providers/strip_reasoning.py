"""Remove the reasoning that some models write into the text of their answer.

Only a block at the start of the text counts as reasoning. A tag later in the text is part of the
answer, for example when the model explains such tags.
"""

import re

_XML_NAMES = ("think", "thinking", "thought", "reasoning", "seed:think", "mm:think")
_CLOSING_TAGS = {
    **{f"<{name}>": f"</{name}>" for name in _XML_NAMES},
    "[THINK]": "[/THINK]",  # Magistral
    "◁think▷": "◁/think▷",  # Kimi
    "<|begin_of_thought|>": "<|end_of_thought|>",  # OpenThinker
    "<|START_THINKING|>": "<|END_THINKING|>",  # Command
    "<|channel>thought": "<channel|>",  # Gemma
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",  # gpt-oss
}
_OPENING_TAGS = {closing: opening for opening, closing in _CLOSING_TAGS.items()}
_ANY_CLOSING_TAG = re.compile("|".join(map(re.escape, _OPENING_TAGS)))
_LONGEST_TAG = max(map(len, _OPENING_TAGS))
_MID_SENTENCE = re.compile(r"[\w,:] \Z|\(\Z")


def ends_near_closing_tag(text: str, new_chars: int) -> bool:
    """Whether a closing tag is in or just before the last `new_chars` characters."""
    return bool(_ANY_CLOSING_TAG.search(text[-new_chars - _LONGEST_TAG - 1 :]))


def after_unopened_reasoning(text: str) -> str | None:
    """Return the text after a closing tag that has no opening tag, or None if there is none."""
    match = _ANY_CLOSING_TAG.search(text)
    if match is None:
        return None
    before, after = text[: match.start()], text[match.end() :]
    in_code = "```" in before or before.rpartition("\n")[2].count("`") % 2 == 1
    in_quotes = before[-1:] in ("'", '"') and after[:1] == before[-1:]
    in_sentence = _MID_SENTENCE.search(before[-2:]) and after[:1] in " .,;:?!)"
    if _OPENING_TAGS[match[0]] in before or in_code or in_quotes or in_sentence:
        return None
    return after.lstrip()


class ReasoningStripper:
    """Takes the text of one model call piece by piece, and returns the part to show."""

    def __init__(self) -> None:
        self._closing_tag = ""
        self._had_reasoning = False
        self._answer_started = False
        self._buffer = ""
        # Kept outside the buffer, so that a long run of blank lines is not scanned again for every
        # piece.
        self._leading_space: list[str] = []
        self._shown: list[str] = []

    @property
    def thinking(self) -> bool:
        """Whether the text so far ends inside a block of reasoning."""
        return bool(self._closing_tag)

    def feed(self, piece: str) -> str:
        """Add a piece, and return the text that can be shown now."""
        self._buffer += piece
        while not self._answer_started:
            if self._closing_tag:
                _, closed, rest = self._buffer.partition(self._closing_tag)
                if not closed:
                    self._buffer = self._buffer[-len(self._closing_tag) :]
                    return ""
                self._buffer, self._closing_tag = rest, ""
            start = self._buffer.lstrip()
            self._leading_space.append(self._buffer.removesuffix(start))
            self._buffer = start
            if tag := next((tag for tag in _CLOSING_TAGS if start.startswith(tag)), None):
                self._buffer, self._closing_tag = start[len(tag) :], _CLOSING_TAGS[tag]
                self._had_reasoning = True
            elif any(tag.startswith(start) for tag in _CLOSING_TAGS):
                return ""
            else:
                self._answer_started = True
                self._restore_leading_space()
        # JSON escapes let a server split a surrogate pair between two pieces.
        ends_in_half_a_pair = "\ud800" <= self._buffer[-1:] <= "\udbff"
        return self._show(len(self._buffer) - ends_in_half_a_pair)

    def end(self) -> str:
        """Return the text that was still held back when the stream ended."""
        if self.thinking or not self._buffer.strip():
            return ""
        self._restore_leading_space()
        return self._show(len(self._buffer))

    def whole(self) -> str:
        """Return the complete answer, as it is posted and stored."""
        text = "".join(self._shown)
        answer = None if self._had_reasoning else after_unopened_reasoning(text)
        return text if answer is None else answer

    def _restore_leading_space(self) -> None:
        if not self._had_reasoning:
            self._buffer = "".join(self._leading_space) + self._buffer
        self._leading_space.clear()

    def _show(self, length: int) -> str:
        text, self._buffer = self._buffer[:length], self._buffer[length:]
        if not text.isascii():
            text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
        self._shown.append(text)
        return text
