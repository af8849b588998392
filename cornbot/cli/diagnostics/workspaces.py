"""Check the workspaces that are on this machine, and their shell."""

import os
from collections.abc import AsyncIterator
from pathlib import Path

from cornbot.cli.diagnostics.result import CheckResult
from cornbot.config.settings import Settings
from cornbot.config.systemd_unit_reader import gateway_or_worker_unit
from cornbot.core.clock import Clock
from cornbot.features.workspaces.doctor_checks import problems
from cornbot.features.workspaces.sandbox import sandbox_problem


async def check_workspaces(
    config: Path, settings: Settings, clock: Clock
) -> AsyncIterator[CheckResult]:
    unit = gateway_or_worker_unit(config, os.environ)
    any_here = False
    for name, workspace in settings.workspaces.items():
        subject, exists = f"workspace {name}", workspace.path.exists()
        if settings.storage.database_url and not exists:
            where = (
                f"Once the worker {workspace.worker} has started, run "
                "`cornbot doctor --worker --config FILE` there, with its own file."
            )
            yield CheckResult("skip", subject, f"Its folder is not on this machine. {where}")
            continue
        any_here = True
        found = await problems(settings, name, unit)
        for problem in found:
            yield CheckResult("FAIL", subject, problem)
        if not found and not exists and not workspace.startup:
            fix = f"Correct workspaces.{name}.path, unless an empty folder is meant."
            yield CheckResult("warn", subject, f"{workspace.path} does not exist. {fix}")
        elif not found:
            yield CheckResult("ok", subject, str(workspace.path))
    if any_here:
        shell_problem = await sandbox_problem(clock)
        yield CheckResult(
            "FAIL" if shell_problem else "ok", "shell", shell_problem or "bubblewrap works."
        )
