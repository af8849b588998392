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
    from cornbot.config import find_config
    from cornbot.runtime.budgets import uncounted_by_budgets

    path = find_config(config)
    settings = checked_settings(path, worker=worker)
    if settings.voice and not worker:
        from cornbot.media.transcription import transcription_problem

        if problem := transcription_problem(settings.voice):
            raise ConfigError(f"{path}: voice cannot be used. {problem}")
    if settings.speech and not worker:
        from cornbot.features.speech.synthesis import speech_problem

        if problem := speech_problem(settings.speech):
            raise ConfigError(f"{path}: speech cannot be used. {problem}")
    if settings.images and not worker:
        from cornbot.media.openai_media_client import missing_key

        if problem := missing_key(settings.images, "images"):
            raise ConfigError(f"{path}: images cannot be used. {problem}")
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
