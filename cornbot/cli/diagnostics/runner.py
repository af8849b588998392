"""Run all of `cornbot doctor`'s checks, in order."""

import os
from collections.abc import AsyncIterable, Iterable
from pathlib import Path

from cornbot.cli.diagnostics.config_file import check_config_file
from cornbot.cli.diagnostics.embeddings import check_embeddings
from cornbot.cli.diagnostics.http import check_http
from cornbot.cli.diagnostics.matrix import check_matrix
from cornbot.cli.diagnostics.media import check_media
from cornbot.cli.diagnostics.models import check_models
from cornbot.cli.diagnostics.result import CheckResult
from cornbot.cli.diagnostics.storage import check_postgres, check_storage
from cornbot.cli.diagnostics.systemd import check_unit
from cornbot.cli.diagnostics.web_search import check_web_search
from cornbot.cli.diagnostics.workspaces import check_workspaces
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.errors import describe_exception


async def run_checks(path: Path, settings: Settings, *, worker: bool) -> list[CheckResult]:
    """Print each result as it arrives. A worker has no login, state folder, media or memory."""
    clock, results = Clock(), []

    def report(result: CheckResult) -> None:
        result.show()
        results.append(result)

    checks: dict[str, Iterable[CheckResult] | AsyncIterable[CheckResult]] = {
        "configuration": check_config_file(path),
        "storage": (check_postgres if worker else check_storage)(settings.storage),
        "homeserver": () if worker else check_matrix(settings, clock),
        "models": check_models(settings, clock),
        "media": () if worker else check_media(settings),
        "web search": check_web_search(settings),
        "embeddings": () if worker else check_embeddings(settings),
        "workspaces": check_workspaces(path, settings, clock),
        "http": check_http(settings.http, settings.storage.dir) if settings.http else (),
        "systemd": check_unit(path, settings, os.environ),
    }
    for subject, check in checks.items():
        try:
            if isinstance(check, AsyncIterable):
                async for result in check:
                    report(result)
            else:
                for result in check:
                    report(result)
        except Exception as error:
            report(
                CheckResult(
                    "FAIL", subject, f"The check could not finish: {describe_exception(error)}"
                )
            )
    return results
