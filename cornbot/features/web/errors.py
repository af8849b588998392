"""The errors raised when a page cannot be read or a search fails."""

from cornbot.core.errors import CornbotError


class WebError(CornbotError):
    """A page could not be read, or a search failed.

    The message gives only the cause, and follows a sentence such as "I could not read example.org."
    It is shown in the room, so it never quotes what a server sent.
    """


class HttpStatusError(WebError):
    """The server answered, but with an error such as 404."""

    def __init__(self, status: int) -> None:
        super().__init__(f"The server answered with the error {status}.")
        self.status = status
