"""`cornbot sessions`: list the conversations."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from cornbot.cli.options import config_option
from cornbot.core.ids import Json
from cornbot.core.printable_text import printable

if TYPE_CHECKING:
    from cornbot.db.session_list import SessionRow

_HEADINGS = ["LAST USED", "MESSAGES", "STATE", "ROOM", "THREAD"]
_LABEL_CHARS = 60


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

    found = asyncio.run(list_sessions(load_settings(config, storage_only=True), Clock()))
    named = [(each, found.room_names.get(each.room_id or "")) for each in found.sessions]
    if as_json:
        click.echo(json.dumps([_as_json(session, room) for session, room in named], indent=2))
    elif not named:
        click.echo("There are no sessions yet.")
    else:
        rows = [_HEADINGS, *(_as_cells(session, room) for session, room in named)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def _as_json(session: "SessionRow", room_name: str | None) -> Json:
    from cornbot.core.iso_times import iso

    return {
        "key": session.key,
        "room_id": session.room_id,
        "thread_root": session.thread_root,
        "conversation_id": session.conversation_id,
        "messages": session.messages,
        "model": session.model,
        "active_run": session.active_run,
        "seeded_from": session.seeded_from,
        "summarised": bool(session.summarised),
        "created_at": iso(session.created_at),
        "updated_at": iso(session.updated_at),
        "room_name": room_name,
    }


def _as_cells(session: "SessionRow", room_name: str | None) -> list[str]:
    from cornbot.core.iso_times import iso

    states = {
        "running": session.active_run,
        "seeded": session.seeded_from,
        "summarised": session.summarised,
    }
    cells = (
        iso(session.updated_at),
        str(session.messages),
        ",".join(state for state, applies in states.items() if applies) or "idle",
        room_name or "(HTTP)",
        _thread_label(session),
    )
    return [printable(cell) for cell in cells]


def _thread_label(session: "SessionRow") -> str:
    if session.room_id and not session.thread_root:
        return "(main)"
    words = " ".join((session.opening_words or "").split())
    if len(words) > _LABEL_CHARS:
        return words[: _LABEL_CHARS - 1].rstrip() + "…"
    return words or ("(a thread)" if session.room_id else session.key)
