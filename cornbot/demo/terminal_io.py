"""The demo's input and output, on a terminal or through pipes."""

import asyncio
import concurrent.futures
import contextlib
import os
import threading

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.markdown import Markdown
from rich.spinner import Spinner
from rich.text import Text

from cornbot.core.printable_text import printable

# Longer than any Matrix event, so a line cut here is refused rather than sent in pieces.
LINE_BYTES = 2**17


class Terminal:
    """Renders Markdown and live drafts on a terminal, and plain lines in a pipe."""

    def __init__(self) -> None:
        self._console = Console(highlight=False, soft_wrap=True)
        self.interactive = os.isatty(0)
        self._draft: Live | None = None
        self._lines: asyncio.Queue[str | None] | None = None

    def print(self, text: str) -> None:
        self._console.print(self._text(text))

    def show(self, label: str, text: str, *, notice: bool) -> None:
        if self._console.is_terminal:
            self._console.print(self._message(label, text, notice), "", soft_wrap=False)
        else:
            self.print(f"{label}: {text}")

    def draft(self, label: str, text: str = "") -> None:
        """Show an unfinished answer until `end_draft`. Drafts are not written to a pipe."""
        if not self._console.is_terminal:
            return
        if not self._draft:
            self._draft = Live(console=self._console, transient=True, refresh_per_second=8)
            self._draft.start()
        self._draft.update(self._message(label, text, False) if text else Spinner("dots"))

    def end_draft(self) -> None:
        if self._draft:
            self._draft.stop()
            self._draft = None

    async def read(self, prompt: str) -> str | None:
        """The next line, or None at the end of the input."""
        if self._lines is None:
            self._lines = asyncio.Queue(maxsize=1)
            arguments = self._lines, asyncio.get_running_loop()
            # A thread, because the event loop cannot watch a regular file.
            threading.Thread(target=_read_lines, args=arguments, daemon=True).start()
        if self.interactive:
            self._console.print(Text(prompt, "bold cyan"), end="")
        line = await self._lines.get()
        if line and not self.interactive:
            self.print(prompt + line[:500])
        return line

    def _message(self, label: str, text: str, notice: bool) -> RenderableType:
        body = Markdown(self._text(text).plain, style="dim" if notice else "none", hyperlinks=False)
        return Group(Text(label, "bold green"), body)

    def _text(self, text: str) -> Text:
        return Text("\n".join(map(printable, text.expandtabs(4).splitlines())))


def _read_lines(lines: asyncio.Queue[str | None], loop: asyncio.AbstractEventLoop) -> None:
    with contextlib.suppress(RuntimeError, concurrent.futures.CancelledError):
        # Unbuffered, since Python aborts at exit if a thread holds a buffer's lock.
        with contextlib.suppress(OSError), open(0, "rb", buffering=0, closefd=False) as stdin:
            while line := stdin.readline(LINE_BYTES):
                rest = line
                while len(rest) == LINE_BYTES and not rest.endswith(b"\n"):
                    rest = stdin.readline(LINE_BYTES)
                text = line.decode("utf-8-sig", errors="replace").strip()
                asyncio.run_coroutine_threadsafe(lines.put(text), loop).result()
        asyncio.run_coroutine_threadsafe(lines.put(None), loop).result()
