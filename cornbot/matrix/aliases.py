"""Room aliases in the settings, turned into room ids."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from pydantic import BaseModel

from cornbot.config.settings import Settings
from cornbot.core.errors import MatrixError
from cornbot.matrix.client import Client

log = logging.getLogger(__name__)
Table = TypeVar("Table", bound=BaseModel)


def with_rooms(settings: Settings, rename: Callable[[str], str]) -> Settings:
    """The settings with every room that they name passed through `rename`."""

    def renamed(table: Table, field: str = "rooms") -> Table:
        listed = getattr(table, field)
        return table.model_copy(update={field: listed and tuple(map(rename, listed))})

    return settings.model_copy(
        update={
            "access": renamed(settings.access),
            "models": {label: renamed(model) for label, model in settings.models.items()},
            "rooms": {rename(room): table for room, table in settings.rooms.items()},
            "fold": renamed(settings.fold, "segment_rooms"),
            "workspaces": {name: renamed(each) for name, each in settings.workspaces.items()},
            "voice": settings.voice and renamed(settings.voice),
        }
    )


def aliases_in(settings: Settings) -> set[str]:
    named: set[str] = set()

    def note(room: str) -> str:
        named.add(room)
        return room

    with_rooms(settings, note)
    return {room for room in named if room.startswith("#")}


async def resolve(
    client: Client, aliases: Iterable[str], known: Mapping[str, str]
) -> dict[str, str]:
    """Where the server cannot say just now, what was known before stands."""

    async def look_up(alias: str) -> tuple[str, object]:
        try:
            answer = await client.request("GET", "directory", "room", alias, timeout=10)
        except MatrixError as error:
            log.warning("The configuration names %s, which does not resolve: %s", alias, error)
            return alias, known.get(alias) if error.transient else None
        return alias, answer.get("room_id")

    found = await asyncio.gather(*map(look_up, aliases))
    return {alias: room for alias, room in found if isinstance(room, str)}
