"""The one error tree.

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
    """`status` is 0 when no answer came."""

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
        return self.status in (0, 408, 429) or self.status >= 500

    @property
    def account_blocked(self) -> bool:
        """Whether the whole account is refused, which lasts only until someone lifts it."""
        return self.status in (401, 403) and self.errcode in _ACCOUNT_BLOCKED

    @property
    def passing(self) -> bool:
        """Also true for a blocked account, and for a proxy's refusal during a restart."""
        return self.transient or self.account_blocked or (not self.errcode and self.status != 413)

    @property
    def absent(self) -> bool:
        """A proxy whose homeserver is away says 404 too, which must not get anything replaced."""
        return self.status == 404 and not self.passing


class LeaseLost(CornbotError):
    pass


class TurnError(CornbotError):
    pass


class ModelError(TurnError):
    """Raise it with `retryable` to have the turn tried again, and then given to the fallback."""

    def __init__(
        self, message: str, *, retryable: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after


class EnvelopeError(TurnError):
    pass


class Refused(TurnError):
    """The turn's input is left out of the transcript."""


def main_cause(error: BaseException) -> BaseException:
    """Of a group, the one to report: one with a message for people, if there is any."""
    while isinstance(error, BaseExceptionGroup):
        error = (error.subgroup(CornbotError) or error).exceptions[0]
    return error


_FRAMES_SHOWN = 6


def where_raised(error: BaseException) -> str:
    """Its type and last frames. Its message is left out, since that may quote a chat."""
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
    """The message of one of ours, and `where_raised` of any other."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(describe_exception, error.exceptions[:3]))
    return str(error) if isinstance(error, CornbotError) else where_raised(error)


def unexpected_error_notice(error: BaseException) -> str:
    return f"cornbot hit a fault ({type(error).__name__}). Its log says where."
