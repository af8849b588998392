"""Load the picture for the bot's avatar from a file, or draw the built-in one."""

import io
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps

BUILT_IN_AVATAR = "corn"
_AVATAR_PIXELS = 512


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
