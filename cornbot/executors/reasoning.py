"""Takes reasoning that a model writes inline out of its answer."""

import re

_OPEN, _CLOSE = "<think>", "</think>"
_STRAY_CLOSE = re.compile(r"^</think>[ \t]*\n", re.MULTILINE)


class AnswerText:
    """Only blocks that open the answer are reasoning: a later tag is being talked about."""

    def __init__(self) -> None:
        self.thinking = False
        self._thought = False
        self._answering = False
        self._held = ""
        self._shown: list[str] = []

    def feed(self, piece: str) -> str:
        """Return the part that can be shown now."""
        self._held += piece
        while not self._answering:
            if self.thinking:
                _, closed, rest = self._held.partition(_CLOSE)
                if not closed:
                    self._held = self._held[-len(_CLOSE) :]
                    return ""
                self._held, self.thinking = rest, False
            opening = self._held.lstrip()
            if opening.startswith(_OPEN):
                self._held, self.thinking, self._thought = opening[len(_OPEN) :], True, True
            elif _OPEN.startswith(opening):
                return ""
            else:
                self._answering = True
                self._held = opening if self._thought else self._held
        # JSON escapes let a server split a character between two pieces.
        ready = len(self._held) - ("\ud800" <= self._held[-1:] <= "\udbff")
        return self._show(ready)

    def end(self) -> str:
        """Return what was held back."""
        return "" if self.thinking or not self._held.strip() else self._show(len(self._held))

    def whole(self) -> str:
        text = "".join(self._shown)
        # Some chat templates write the opening tag themselves, so the model only closes it.
        stray = _STRAY_CLOSE.search(text)
        if stray and not any(mark in text[: stray.start()] for mark in (_OPEN, "```")):
            return text[stray.end() :].lstrip()
        return text

    def _show(self, length: int) -> str:
        text, self._held = self._held[:length], self._held[length:]
        if not text.isascii():
            text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
        self._shown.append(text)
        return text
