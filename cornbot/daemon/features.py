"""The features, each wired by a module of this package.

A module may define any of these, plain or async:

- `install_turns(parts)`: what a turn needs, wherever it runs.
- `install_gateway(parts)`: what `cornbot run` has and a worker lacks, before the login.
- `install_chat(parts, chat)`: whatever needs the homeserver.
"""

import importlib
import inspect

from cornbot.config.settings import Settings


def _modules(settings: Settings) -> list[str]:
    """In the order of installation. What is not configured is not even imported."""
    wanted = {
        "cluster": settings.storage.database_url is not None,
        "fold": True,
        "workspaces": True,
        "everyday": True,
        "console": settings.http is not None,
        "api": settings.http is not None,
    }
    return [f"cornbot.daemon.{name}" for name, on in wanted.items() if on]


async def install(stage: str, settings: Settings, *parts: object) -> None:
    for name in _modules(settings):
        step = getattr(importlib.import_module(name), stage, None)
        if step and inspect.isawaitable(result := step(*parts)):
            await result
