"""Find the room aliases in the settings, resolve them, and replace them with room ids."""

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
    """Return a copy of the settings with each room id or alias replaced by `rename(room)`."""
    return _renamed(settings, lambda room, _key: rename(room))


def rooms_named(settings: Settings) -> dict[str, str]:
    """Map each room id and alias in the settings to the name of a setting that contains it."""
    named: dict[str, str] = {}

    def note(room: str, key: str) -> str:
        named[room] = key
        return room

    _renamed(settings, note)
    return {room: key for room, key in named.items() if room != "*"}


def aliases_in(settings: Settings) -> set[str]:
    return {room for room in rooms_named(settings) if room.startswith("#")}


def _renamed(settings: Settings, rename: Callable[[str, str], str]) -> Settings:
    """Return a copy of the settings with each room replaced by `rename(room, setting_name)`.

    This function is the only place that lists the settings which name rooms.
    """

    def renamed(table: Table, name: str, field: str = "rooms") -> Table:
        listed = getattr(table, field)
        rooms = listed and tuple(rename(room, f"{name}.{field}") for room in listed)
        return table.model_copy(update={field: rooms})

    def each(tables: Mapping[str, Table], kind: str) -> dict[str, Table]:
        return {name: renamed(table, f"{kind}.{name}") for name, table in tables.items()}

    embeddings = settings.memory.embeddings
    return settings.model_copy(
        update={
            "access": renamed(settings.access, "access"),
            "http": settings.http
            and settings.http.model_copy(
                update={"tokens": each(settings.http.tokens, "http.tokens")}
            ),
            "models": each(settings.models, "models"),
            "rooms": {rename(room, "[rooms]"): table for room, table in settings.rooms.items()},
            "fold": renamed(settings.fold, "fold", "segment_rooms"),
            "workspaces": each(settings.workspaces, "workspaces"),
            "voice": settings.voice and renamed(settings.voice, "voice"),
            "speech": settings.speech and renamed(settings.speech, "speech"),
            "images": settings.images and renamed(settings.images, "images"),
            "memory": settings.memory.model_copy(
                update={"embeddings": embeddings and renamed(embeddings, "memory.embeddings")}
            ),
            "web": settings.web and renamed(settings.web, "web"),
        }
    )


async def resolve(
    client: Client, aliases: Iterable[str], known: Mapping[str, str]
) -> dict[str, str]:
    """Map aliases to room ids. If a lookup fails temporarily, use the id in `known`."""

    async def look_up(alias: str) -> tuple[str, object]:
        try:
            answer = await client.request("GET", "directory", "room", alias, timeout=10)
        except MatrixError as error:
            log.warning("The configuration names %s, which does not resolve: %s", alias, error)
            return alias, known.get(alias) if error.is_retryable else None
        return alias, answer.get("room_id")

    found = await asyncio.gather(*map(look_up, aliases))
    return {alias: room for alias, room in found if isinstance(room, str)}
