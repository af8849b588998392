"""`cornbot check`: validate the configuration, offline."""

from pathlib import Path

import click

from cornbot.cli.options import checked_settings, config_option, worker_option
from cornbot.core.errors import ConfigError


@click.command("check")
@config_option
@worker_option
def command(config: Path | None, worker: bool) -> None:
    """Validate the configuration, offline."""
    from cornbot.cli.diagnostics.media import check_media
    from cornbot.config import find_config
    from cornbot.runtime.budgets import uncounted_by_budgets

    path = find_config(config)
    settings = checked_settings(path, worker=worker)
    for result in () if worker else check_media(settings):
        if result.failed:
            raise ConfigError(f"{path}: {result.subject} cannot be used. {result.text}")
    matrix = settings.matrix
    models = (f"{label} ({m.provider} {m.name})" for label, m in settings.models.items())
    summary = {
        "account": f"{matrix.user_id} on {matrix.homeserver or 'the server in .well-known'}",
        "operators": ", ".join(settings.access.operators),
        "users": ", ".join(settings.access.users),
        "rooms": ", ".join(settings.access.rooms),
        "models": ", ".join(models),
        "workspaces": ", ".join(settings.workspaces),
        "state": str(settings.storage.dir),
        "http": settings.http.listen if settings.http else "",
    }
    click.echo(f"{path} is valid.")
    for name, value in summary.items():
        if value:
            click.echo(f"  {name:<11}{value}")
    if uncounted := uncounted_by_budgets(settings):
        click.echo(
            f"Warning: monthly_cost does not count {', '.join(uncounted)}, whose price is unknown. "
            "Give a model input_price and output_price (0 if it is free), or set daily_tokens.",
            err=True,
        )
