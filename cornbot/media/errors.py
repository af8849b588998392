"""How reading an attachment fails."""

from cornbot.core.errors import CornbotError


class UnreadableError(CornbotError):
    """The message is a sentence for the sender, in which "it" is the attachment."""


class TimeLimitError(UnreadableError):
    """The decoder ran out of time."""
