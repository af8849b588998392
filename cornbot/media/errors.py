"""The errors raised when a file cannot be read."""

from cornbot.core.errors import CornbotError


class UnreadableError(CornbotError):
    """A file cannot be read.

    The message gives the sender the cause and the fix. It follows a sentence such as "I could not
    read letter.pdf.", so it may call the file "it".
    """


class TimeLimitError(UnreadableError):
    """The decoder ran out of time."""
