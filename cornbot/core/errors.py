"""The exception classes of cornbot, and functions that describe an error for logs and rooms.

Every message is fit to show a person: it names the cause and, where there is one, the fix.

    CornbotError
    ├── ConfigError          the configuration or the usage is wrong (exit status 2)
    │   └── LoginError       the homeserver turned the credentials down
    ├── StorageError         the database or the disk failed
    │   └── DatabaseUnusable a database is corrupt, full or read-only, so the process stops
    ├── MatrixError          the homeserver refused a request, or could not be reached
    ├── LeaseLost            another run now holds the session
    └── TurnError            one turn failed, and the session stays usable
        ├── ModelError       the model or its server failed
        ├── EnvelopeError    an executor yielded something malformed
        └── Refused          a limit or a rule stopped the turn before the model
"""

import os
import traceback
from pathlib import PurePath

from cornbot.core.ids import Json

_ACCOUNT_BLOCKED = (
    "M_USER_LOCKED",
    "M_USER_SUSPENDED",
    "M_CONSENT_NOT_GIVEN",
    "M_RESOURCE_LIMIT_EXCEEDED",
    "ORG_MATRIX_EXPIRED_ACCOUNT",
)


class CornbotError(Exception):
    pass


class ConfigError(CornbotError):
    pass


class LoginError(ConfigError):
    pass


class StorageError(CornbotError):
    pass


class DatabaseUnusable(StorageError):
    pass


class MatrixError(CornbotError):
    """A request to the homeserver failed. `status` is 0 if there was no response."""

    def __init__(
        self,
        message: str,
        *,
        status: int = 0,
        errcode: str = "",
        retry_after: float | None = None,
        body: Json | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.errcode = errcode
        self.retry_after = retry_after
        self.body = body or {}

    @property
    def transient(self) -> bool:
        """Whether the homeserver is unreachable, overloaded or failing."""
        return self.status in (0, 408, 429) or self.status >= 500

    @property
    def account_blocked(self) -> bool:
        """Whether the homeserver has blocked the whole account, which may be temporary."""
        return self.status in (401, 403) and self.errcode in _ACCOUNT_BLOCKED

    @property
    def is_retryable(self) -> bool:
        """Whether the same request may succeed later.

        Besides `transient` errors, this covers a blocked account, and a response without a Matrix
        error code, which is what a reverse proxy sends while the homeserver restarts.
        """
        return self.transient or self.account_blocked or (not self.errcode and self.status != 413)

    @property
    def is_not_found(self) -> bool:
        """Whether the homeserver itself said that the thing does not exist.

        A proxy may answer 404 while the homeserver is down. Trusting that could make the caller
        replace something that does exist, such as the key backup.
        """
        return self.status == 404 and not self.is_retryable


class LeaseLost(CornbotError):
    pass


class TurnError(CornbotError):
    log_text: str | None = None
    """The text to log instead of the error's message, if that message may quote the chat."""


class ModelError(TurnError):
    """A model call failed. If `retryable`, it is retried, and then the fallback model is tried."""

    def __init__(
        self, message: str, *, retryable: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after
        self.server_reason = ""
        """What the model's server gave as the cause. The message may quote only its beginning."""


class EnvelopeError(TurnError):
    pass


class Refused(TurnError):
    """A limit or a rule stopped the turn. Its input is left out of the transcript."""


def main_cause(error: BaseException) -> BaseException:
    """Pick the error to report from an exception group, preferring a CornbotError."""
    while isinstance(error, BaseExceptionGroup):
        error = (error.subgroup(CornbotError) or error).exceptions[0]
    return error


_FRAMES_SHOWN = 6


def where_raised(error: BaseException) -> str:
    """Return an error's type and last frames, but not its message, which may quote a chat."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(where_raised, error.exceptions[:3]))
    places = [
        f"{'/'.join(PurePath(frame.f_code.co_filename).parts[-2:])}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    name = type(error).__name__
    if isinstance(error, ImportError | NameError | AttributeError) and error.name:
        name += f" ({error.name})"
    elif isinstance(error, OSError) and isinstance(error.errno, int):
        name += f" ({os.strerror(error.errno)})"
    return f"{name} at {' < '.join(places[::-1][:_FRAMES_SHOWN])}" if places else name


def describe_exception(error: BaseException) -> str:
    """Return text that is safe to log: a CornbotError's message, or else `where_raised`."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(describe_exception, error.exceptions[:3]))
    if isinstance(error, TurnError) and error.log_text:
        return error.log_text
    return str(error) if isinstance(error, CornbotError) else where_raised(error)


def unexpected_error_notice(error: BaseException) -> str:
    return f"cornbot hit a fault ({type(error).__name__}). Its log says where."
