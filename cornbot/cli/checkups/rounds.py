"""Every trial, in the order in which they are shown."""

import os
from collections.abc import AsyncIterable, Iterable
from pathlib import Path

from cornbot.cli.checkups.findings import Finding
from cornbot.cli.checkups.host import check_file, check_http
from cornbot.cli.checkups.matrix import check_matrix
from cornbot.cli.checkups.models import check_models, check_voice
from cornbot.cli.checkups.storage import check_postgres, check_storage
from cornbot.cli.checkups.systemd import check_unit
from cornbot.cli.checkups.workspaces import check_workspaces
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.errors import describe_exception


async def examine(path: Path, settings: Settings, *, worker: bool) -> list[Finding]:
    """Shows each finding as it is made. A worker has no login, state folder or transcriber."""
    clock, findings = Clock(), []

    def note(finding: Finding) -> None:
        finding.show()
        findings.append(finding)

    trials: dict[str, Iterable[Finding] | AsyncIterable[Finding]] = {
        "configuration": check_file(path),
        "storage": (check_postgres if worker else check_storage)(settings.storage),
        "homeserver": () if worker else check_matrix(settings, clock),
        "models": check_models(settings, clock),
        "voice": check_voice(settings.voice) if settings.voice and not worker else (),
        "workspaces": check_workspaces(path, settings, clock),
        "http": check_http(settings.http, settings.storage.dir) if settings.http else (),
        "systemd": check_unit(path, settings, os.environ),
    }
    for subject, trial in trials.items():
        try:
            if isinstance(trial, AsyncIterable):
                async for finding in trial:
                    note(finding)
            else:
                for finding in trial:
                    note(finding)
        except Exception as error:
            note(Finding("FAIL", subject, f"The trial broke off: {describe_exception(error)}"))
    return findings
