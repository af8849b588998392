"""`cornbot migrate`: move from SQLite to PostgreSQL."""

from pathlib import Path

import click

from cornbot.cli.options import config_option
from cornbot.core.errors import ConfigError


@click.command("migrate")
@config_option
def command(config: Path | None) -> None:
    """Copy a SQLite installation into PostgreSQL.

    Stop the daemon and set storage.database_url to an empty database first.
    """
    import asyncio

    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from cornbot.config import load_settings
    from cornbot.core.clock import Clock
    from cornbot.db.state_folder_owner import restoring_owner

    settings = load_settings(config, storage_only=True)
    storage = settings.storage
    if storage.database_url is None:
        raise ConfigError(
            "There is nowhere to migrate to. Set storage.database_url to an empty PostgreSQL "
            'database, such as "postgresql://cornbot@db.example.org/cornbot".'
        )
    from cornbot.db.postgres.sqlite_import import RETIRED_NAME, import_sqlite

    url = storage.database_url.get_secret_value()
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with restoring_owner(settings), Progress(*columns, console=Console(stderr=True)) as bar:
        task = bar.add_task("Copying rows", total=None, visible=False)

        def show(done: int, total: int) -> None:
            bar.update(task, completed=done, total=total, visible=True)

        counts = asyncio.run(import_sqlite(storage.dir, url, Clock(), show))
    for table, count in counts.items():
        if count:
            click.echo(f"{count:>12,}  {table}")
    click.echo(
        f"Copied {sum(counts.values()):,} rows, and every table's count matches. "
        f"The old database is kept as {storage.dir / RETIRED_NAME}.\n"
        "Now start `cornbot run` and at least one `cornbot worker`."
    )
