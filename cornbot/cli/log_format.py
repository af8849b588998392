"""Set up logging: one line for each record, without message bodies or secrets."""

import logging
import os
import re
import sys
import threading
import time

from cornbot.core.errors import describe_exception
from cornbot.core.log_context import log_fields
from cornbot.core.printable_text import printable

LEVELS = ("debug", "info", "warning", "error")
_PRIORITIES = {"DEBUG": 7, "INFO": 6, "WARNING": 4, "ERROR": 3, "CRITICAL": 2}


def set_up_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(LineFormatter(journal=stderr_is_journal()))
    logging.basicConfig(handlers=[handler], level=logging.ERROR, force=True)
    logging.getLogger("cornbot").setLevel(level.upper())
    logging.captureWarnings(True)
    # Log only errors from libraries, even if one sets its own level, as SDKs do in debug mode.
    handler.addFilter(lambda record: _is_from_cornbot(record) or record.levelno >= logging.ERROR)
    # A record that cannot be formatted would otherwise be dumped with its arguments.
    logging.raiseExceptions = False
    sys.unraisablehook = threading.excepthook = _log_unhandled


def _log_unhandled(failure: "sys.UnraisableHookArgs | threading.ExceptHookArgs") -> None:
    """Log an error from a thread or a finalizer, for which Python would print a traceback."""
    logging.getLogger("cornbot").error("Nothing handled an error", exc_info=failure.exc_value)


def stderr_is_journal() -> bool:
    try:
        stream = os.fstat(sys.stderr.fileno())
    except (OSError, ValueError):
        return False
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"


class LineFormatter(logging.Formatter):
    """Starts each line with its priority for the journal, or else with the time and level."""

    def __init__(self, *, journal: bool) -> None:
        super().__init__()
        self._journal = journal

    def format(self, record: logging.LogRecord) -> str:
        fields = dict(log_fields())
        if record.exc_info and record.exc_info[1]:
            fields["error"] = describe_exception(record.exc_info[1])
        if _is_from_cornbot(record):
            message = record.getMessage()
        elif record.name == "asyncio":
            # Keep only the fixed opening words. The reprs that follow may contain private data.
            message = re.split(r"[^A-Za-z ]", str(record.msg), maxsplit=1)[0]
        else:
            # A library's message may quote events, requests or keys, so log only its file and line.
            message = f"reported an error at {record.filename}:{record.lineno}"
        words = [f"{record.name.removeprefix('cornbot.')}: {message}"]
        words += (f"{name}={_quoted(str(value))}" for name, value in fields.items())
        line = printable(" ".join(words))
        if self._journal:
            return f"<{_PRIORITIES.get(record.levelname, 6)}>{line}"
        moment = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        return f"{moment}.{int(record.msecs):03}Z {record.levelname:<7} {line}"


def _is_from_cornbot(record: logging.LogRecord) -> bool:
    return record.name.partition(".")[0] == "cornbot"


def _quoted(value: str) -> str:
    if re.fullmatch(r'[^ "=\\]+', value):
        return value
    return '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
