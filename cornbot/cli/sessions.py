"""`cornbot sessions`: list the conversations."""

from pathlib import Path

import click

from cornbot.cli.options import config_option
from cornbot.core.ids import Json
from cornbot.core.logs import printable


@click.command("sessions")
@config_option
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
def command(config: Path | None, as_json: bool) -> None:
    """List the sessions, the most recently used first. The bot may be running."""
    import asyncio
    import json

    from cornbot.config import load_settings
    from cornbot.core.clock import Clock
    from cornbot.db.session_list import list_sessions
    from cornbot.features.archive.times import iso

    found = asyncio.run(list_sessions(load_settings(config, storage_only=True), Clock()))
    for session in found:
        session.update({name: iso(session[name]) for name in ("created_at", "updated_at")})
    if as_json:
        click.echo(json.dumps(found, indent=2))
    elif not found:
        click.echo("There are no sessions yet.")
    else:
        rows = [("LAST USED", "MESSAGES", "STATE", "ROOM", "THREAD"), *map(_row, found)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def _row(session: Json) -> tuple[str, ...]:
    states = {"running": "active_run", "seeded": "seeded_from", "summarised": "summarised"}
    cells = (
        session["updated_at"],
        str(session["messages"]),
        ",".join(state for state, field in states.items() if session[field]) or "idle",
        session["room_name"] or session["room_id"] or "(HTTP)",
        session["thread_root"] or ("(main)" if session["room_id"] else session["key"]),
    )
    return tuple(map(printable, cells))
