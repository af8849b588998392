"""Run a workspace's startup commands."""

import os
import re
from collections.abc import Iterator

from pydantic import BaseModel, SecretStr

from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.features.workspaces import secret_masking, subprocess_runner
from cornbot.features.workspaces.code_loaded_by_commands import safe_python_environment
from cornbot.features.workspaces.errors import WorkspaceError

_SERVICE_VARIABLES = ("CREDENTIALS_DIRECTORY", "NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")
# Executors read these variables directly from the environment, so the keys in them cannot be found
# by looking through the configuration.
_MODEL_KEYS = ("ANTHROPIC_API_KEY", "OPENAI_API_KEY")


async def run_startup(settings: Settings, name: str, clock: Clock) -> None:
    """Run the operator's commands outside the sandbox, but without the bot's secrets."""
    workspace = settings.workspaces[name]
    secrets = {secret.strip() for secret in _secrets(settings)}
    withheld = (*_SERVICE_VARIABLES, *_MODEL_KEYS)
    env = {k: v for k, v in os.environ.items() if v.strip() not in secrets and k not in withheld}
    secrets |= {v for k, v in os.environ.items() if re.search(r"(?i)KEY|TOKEN|SECRET|PASS|AUTH", k)}
    env["GIT_TERMINAL_PROMPT"] = "0"  # nobody is there to type a password
    root = workspace.path.resolve()
    for number, command in enumerate(workspace.startup, 1):
        which = f"Startup command {number} of {len(workspace.startup)}"
        try:
            outcome = await subprocess_runner.run(
                ["/bin/sh", "-c", command],
                cwd=root,
                env=env | safe_python_environment(root, root, [command]),
                clock=clock,
                timeout=workspace.startup_timeout_s,
                output_bytes=2**14,
            )
        except (OSError, ValueError) as error:
            raise WorkspaceError(f"{which} could not be started: {error}.") from None
        if outcome.status is None:
            raise WorkspaceError(
                f"{which} was still running after {workspace.startup_timeout_s:g} s "
                f"(workspaces.{name}.startup_timeout_s)."
            )
        if outcome.status:
            output = secret_masking.failure_line(outcome.output, secrets)
            ending = f": {output.rstrip('.')}." if output else "."
            raise WorkspaceError(f"{which} exited with status {outcome.status}{ending}")


def _secrets(value: object) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, BaseModel | dict):
        for inner in dict(value).values():
            yield from _secrets(inner)
