"""How reading an attachment fails."""

from cornbot.core.errors import CornbotError


class Unreadable(CornbotError):
    """The message is a sentence for the sender, in which "it" is the attachment."""


class TooSlow(Unreadable):
    """The decoder ran out of time."""
