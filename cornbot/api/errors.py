"""How a request is refused."""

from cornbot.core.errors import CornbotError


class ApiError(CornbotError):
    """Answers the request in the API's one error form."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
