"""Signal handling and garbage collection while the daemon or a worker starts."""

import gc
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def startup() -> Iterator[None]:
    """Set up signals and the garbage collector around the imports and loading of settings."""
    # The service installs its own handlers later. Until then there is no work to finish and nothing
    # to reload, so SIGTERM exits at once and SIGHUP is ignored.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    signal.signal(signal.SIGHUP, lambda *_: None)
    # Stop httpx from importing its command-line module, which imports rich. httpx handles the
    # resulting ImportError.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    # Objects created by imports never become garbage. So the collector is paused during the
    # imports, and `gc.freeze` makes it skip them afterwards.
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        # With the default threshold the collector would run during every turn, because a turn's
        # history alone has a thousand objects.
        gc.set_threshold(5000)
        gc.enable()
