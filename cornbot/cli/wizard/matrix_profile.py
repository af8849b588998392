"""Look up a Matrix profile, and set the bot's display name and avatar."""

import io
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps

from cornbot.core.errors import MatrixError
from cornbot.core.json_access import text_at
from cornbot.matrix.client import Client

BUILT_IN_AVATAR = "corn"
_AVATAR_PIXELS = 512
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


def load_avatar(answer: str) -> bytes | None:
    """Return the named picture as a small PNG, or None for "none". Raises ValueError."""
    if (answer := answer.strip()).lower() in ("", "none"):
        return None
    picture = _draw_corn() if answer.lower() == BUILT_IN_AVATAR else _read_picture(answer)
    picture.thumbnail((_AVATAR_PIXELS, _AVATAR_PIXELS))
    # A profile is public, and a photo's metadata may say where it was taken.
    picture.info.clear()
    picture.save(png := io.BytesIO(), "PNG")
    return png.getvalue()


def _read_picture(name: str) -> Image.Image:
    try:
        # A terminal puts quotes around a file that is dropped on it.
        path = Path(name.strip("'\"")).expanduser()
        with Image.open(path, formats=["PNG", "JPEG", "WEBP", "GIF"]) as picture:
            return ImageOps.exif_transpose(picture).convert("RGBA")
    except (OSError, RuntimeError, SyntaxError, Image.DecompressionBombError) as error:
        cause = error.strerror if isinstance(error, OSError) else None
        raise ValueError(
            f"cannot be read: {cause or 'it is damaged, huge or no picture'}. "
            "Name a PNG, JPEG, WebP or GIF file."
        ) from None


def _draw_corn() -> Image.Image:
    """Draw a cob at twice the final size, so that scaling it down smooths the edges."""
    picture = Image.new("RGB", (1024, 1024), "#1f5136")
    draw = ImageDraw.Draw(picture)
    draw.rounded_rectangle((362, 160, 662, 840), 150, "#d99a12")
    for row, kernels in enumerate([2, 3, 4, 4, 4, 4, 4, 4]):
        for column in range(kernels):
            x, y = 512 - 34 * kernels + 68 * column, 196 + 70 * row
            draw.rounded_rectangle((x + 4, y, x + 64, y + 62), 22, "#ffd84a")
    draw.pieslice((32, 520, 562, 1240), 270, 360, "#6dbb5a")
    draw.pieslice((462, 520, 992, 1240), 180, 270, "#4f9e48")
    return picture
