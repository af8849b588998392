"""`cornbot export`: write out what is stored about one person."""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

import click

from cornbot.cli.options import config_option
from cornbot.core.errors import ConfigError
from cornbot.core.ids import Json, UserId
from cornbot.core.printable_text import printable
from cornbot.core.private_files import write_private

_START = '{\n  "cornbot_export": 1,'


@click.command("export")
@config_option
@click.argument("user")
@click.argument("out", type=click.Path(path_type=Path))
def command(config: Path | None, user: str, out: Path) -> None:
    """Write everything stored about USER to the JSON file OUT. The bot may be running.

    If OUT is a folder, the file is given a dated name in it.
    """
    import asyncio

    from cornbot.config import load_settings
    from cornbot.core.clock import Clock
    from cornbot.daemon.open_state import open_for_reading
    from cornbot.db.state_folder_owner import restoring_owner
    from cornbot.feature import EraseUser
    from cornbot.features.personal_data import forget_preview

    settings, clock = load_settings(config, storage_only=True), Clock()
    now = datetime.fromtimestamp(clock.now(), UTC)
    if out.is_dir():
        out /= f"cornbot-export-{now:%Y%m%d-%H%M%S}.json"
    if out.exists() and not _is_replaceable(out):
        raise ConfigError(f"{out} exists and is not a cornbot export. Choose another name.")

    async def collect() -> tuple[UserId, Mapping[str, Sequence[Json]]]:
        async with open_for_reading(settings, clock) as app:
            subject = await forget_preview.parse_subject(app, user)
            if not isinstance(subject, EraseUser):
                raise ConfigError(f'{user} is a room. Name a person, as "@name:example.org".')
            return subject.user, await app.features.export(subject.user)

    with restoring_owner(settings):
        user_id, data = asyncio.run(collect())
    if not any(data.values()):
        raise forget_preview.unknown_id_error(user_id)
    header = {"cornbot_export": 1, "user": user_id, "time": now.isoformat(timespec="seconds")}
    text = json.dumps({**header, **data}, ensure_ascii=False, indent=2) + "\n"
    # UTF-8 cannot encode a lone surrogate, so write it as a \uXXXX escape, as JSON allows.
    write_private(out, text.encode(errors="backslashreplace").decode())
    counts = (f"{kind.replace('_', ' ')}: {len(rows):,}" for kind, rows in data.items() if rows)
    click.echo(printable(f"Wrote {out} ({', '.join(counts)})."))


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_START)) in (b"", _START.encode())
