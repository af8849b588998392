"""The first moments of a command that runs for a long time."""

import gc
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def starting() -> Iterator[None]:
    """Surrounds the imports and the reading of the configuration."""
    # Until the service takes the signals over, there is nothing to drain or to reload.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    signal.signal(signal.SIGHUP, lambda *_: None)
    # httpx would load its own command line, and rich with it. It expects that to fail.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    # What imports create lives for ever, so the collector need look at it neither now nor later.
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        # By default it would run in every turn, whose history alone is a thousand objects.
        gc.set_threshold(5000)
        gc.enable()
