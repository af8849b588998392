"""Look up a Matrix profile, and set the bot's display name and avatar."""

from dataclasses import dataclass

from cornbot.core.errors import MatrixError
from cornbot.core.json_access import text_at
from cornbot.matrix.client import Client

_LOOKUP_TIMEOUT_S = 15


@dataclass(frozen=True, slots=True)
class ProfileChange:
    """A new display name and avatar. A field that is None is left unchanged."""

    name: str | None = None
    avatar_png: bytes | None = None


@dataclass(frozen=True, slots=True)
class Lookup:
    """The result of a profile lookup. If `exists` is None, it is unknown and `error` says why."""

    exists: bool | None
    name: str = ""
    error: MatrixError | None = None


async def look_up(client: Client, user_id: str) -> Lookup:
    try:
        profile = await client.request("GET", "profile", user_id, timeout=_LOOKUP_TIMEOUT_S)
    except MatrixError as error:
        return Lookup(False) if error.status == 404 else Lookup(None, error=error)
    return Lookup(True, text_at(profile, "displayname"))


async def update_profile(client: Client, change: ProfileChange) -> None:
    """Set the bot's display name and avatar. Raises MatrixError if the homeserver refuses."""
    path = "profile", client.user_id
    if change.name:
        await client.request("PUT", *path, "displayname", body={"displayname": change.name})
    if change.avatar_png:
        async with client.exchange(
            "POST", "upload", data=change.avatar_png, media_type="image/png", api="media/v3"
        ) as response:
            uri = text_at(await client.read_json(response), "content_uri")
        await client.request("PUT", *path, "avatar_url", body={"avatar_url": uri})
