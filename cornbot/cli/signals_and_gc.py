"""Signal handling and garbage collection while the daemon or a worker starts."""

import gc
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def startup() -> Iterator[None]:
    """Wrap the imports and the loading of the configuration in this."""
    # Until the service takes the signals over, there is nothing to drain or to reload.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    signal.signal(signal.SIGHUP, lambda *_: None)
    # httpx would load its own command line, and rich with it. It handles the ImportError.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    # Imported objects are never garbage, so collecting is paused now and skips them afterwards.
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        # By default it would run in every turn, whose history alone is a thousand objects.
        gc.set_threshold(5000)
        gc.enable()
