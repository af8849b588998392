"""Write a configuration from a dictionary, and start the daemon as a child process."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from cornbot.demo.child_process import Process

READY = "cornbot is ready"
# `READY` is logged at the info level, so ask for that level whatever $CORNBOT_LOG_LEVEL says.
LOG_READINESS = ("--log-level", "info")


def write_config(path: Path, config: Mapping[str, Any]) -> None:
    path.touch(mode=0o600)
    path.write_text(tomli_w.dumps(config), encoding="utf-8")


def launch(config: Path, log: Path, env: Mapping[str, str] | None = None) -> Process:
    command: list[str | Path] = [sys.executable, "-m", "cornbot", "run", "--config", config]
    return Process("cornbot", [*command, *LOG_READINESS], log, env, cwd=config.parent)


async def until_ready(daemon: Process) -> None:
    async def ready() -> bool:
        return READY in daemon.output()

    await daemon.until(ready)
