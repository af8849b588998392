"""Finds the executors that other packages install."""

import inspect
from importlib.metadata import entry_points
from typing import cast

from cornbot.core.errors import ModelError
from cornbot.core.executor_types import Executor

GROUP = "cornbot.executors"


def installed() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


def load(name: str) -> Executor:
    """Load the executor with this entry point name. This blocks while its package is imported."""
    entry = entry_points(group=GROUP)[name]
    try:
        target = entry.load()
        executor = target() if inspect.isclass(target) else target
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}"
        raise ModelError(
            f'The executor "{name}" ({entry.value}) could not be loaded ({cause}).'
            " An operator can reinstall its package."
        ) from None
    if not callable(executor):
        raise ModelError(
            f'The executor "{name}" ({entry.value}) must be an async generator function that takes'
            " a Turn, or a class whose instances are one."
        )
    return cast(Executor, executor)
