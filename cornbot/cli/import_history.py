"""`cornbot import`: add another program's chat history to the vault."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cornbot.cli.options import config_option
from cornbot.core.ids import UserId

if TYPE_CHECKING:
    from cornbot.features.imports.importer import ImportResult


@click.command("import")
@config_option
@click.option("--room", required=True, help="The id or alias of the room that gets the history.")
@click.option(
    "--user",
    help="Whose ChatGPT or Claude account it is. Default: the room's only member besides the bot.",
)
@click.argument("file", type=click.Path(path_type=Path, readable=False))
def command(config: Path | None, room: str, user: str | None, file: Path) -> None:
    """File a ChatGPT, Claude or Element export in the vault, under one room.

    FILE is the zip file, the unpacked folder or the JSON. The room's members can then recall what
    it holds. Importing it again adds nothing. The bot may be running.
    """
    import asyncio
    from functools import partial

    from rich.console import Console
    from rich.progress import track

    from cornbot.config import load_settings, value_types
    from cornbot.core.clock import Clock
    from cornbot.core.errors import CornbotError
    from cornbot.db.state_folder_owner import restoring_owner
    from cornbot.features.imports.export_file import read_export
    from cornbot.features.imports.importer import import_conversations, resolve_room

    room = _checked("--room", value_types.room, room)
    owner = UserId(_checked("--user", value_types.user_id, user)) if user else None
    settings, clock, console = load_settings(config, storage_only=True), Clock(), Console()
    progress = partial(
        track, description="Importing", transient=True, disable=not console.is_terminal
    )
    room_id = asyncio.run(resolve_room(settings, clock, room))
    try:
        found = read_export(file, settings.matrix.user_id, settings.limits.import_bytes)
    except MemoryError:
        raise CornbotError(
            f"{file} does not fit in memory. Unpack it and import its files one at a time, or use "
            "a larger machine."
        ) from None
    with restoring_owner(settings):
        result = asyncio.run(import_conversations(settings, clock, room_id, found, owner, progress))
    _report(result, room, has_owner=any(each.source != "Element" for each in found))


def _checked(option: str, check: Callable[[str], str], value: str) -> str:
    try:
        return check(value)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint=option) from None


def _report(result: "ImportResult", room: str, *, has_owner: bool) -> None:
    if result.messages:
        conversations = _count(result.conversations, "conversation")
        click.echo(f"Imported {_count(result.messages, 'message')} in {conversations}.")
    else:
        click.echo("There was nothing new to import.")
    skipped = {
        "already in the vault": result.already_present,
        "erased earlier": result.erased,
        "damaged or not decrypted in the export": result.unreadable,
    }
    for reason, number in skipped.items():
        if number:
            click.echo(f"Skipped {_count(number, 'message')}: {reason}.")
    if result.messages and not result.is_joined:
        click.echo(f"The bot is not in {room} yet. Nobody can recall them until it is.", err=True)
    if result.messages and has_owner and not result.owner:
        click.echo(
            "No --user was given, so `cornbot forget` can erase them only with the room.", err=True
        )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
