"""A child process that turns any picture into a PNG or JPEG that every provider takes."""

import io
import math
import struct
from contextlib import suppress

import pi_heif
from PIL import ExifTags, Image, ImageOps

from cornbot.media.child_process import child_main
from cornbot.media.errors import UnreadableError

# Anthropic's limit, the smallest of the providers'. One size serves all, because a picture
# stays in the history when the session's model changes or falls back.
_MAX_EDGE = 1568
_MAX_PNG_BYTES = 1_000_000
_MAX_MEGAPIXELS = 64
_STRIP_PIXELS = 1_000_000
_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "AVIF", "HEIF")


def convert(data: bytes) -> bytes:
    pi_heif.register_heif_opener()
    Image.init()
    # Turn off Pillow's size check. The size is checked below, after `draft` has told a JPEG to
    # decode at a fraction of its size.
    Image.MAX_IMAGE_PIXELS = None
    try:
        source = Image.open(io.BytesIO(data), formats=[f for f in _FORMATS if f in Image.OPEN])
        width, height = source.size
        source.draft("RGB", (_MAX_EDGE, _MAX_EDGE))
        if source.width * source.height > _MAX_MEGAPIXELS * 10**6:
            raise UnreadableError(
                f"It unpacks to {width:,} × {height:,} pixels, and the limit is "
                f"{_MAX_MEGAPIXELS} megapixels. Send a smaller picture."
            )
        picture = _flatten(source)
    except (UnreadableError, MemoryError):
        raise
    except Exception:  # Each format's decoder fails in its own way.
        raise UnreadableError("The picture is damaged. Send it again.") from None
    # JPEG would blur the text in a screenshot, so those stay PNG unless that is too large.
    if (
        source.format in ("PNG", "GIF", "BMP")
        and len(png := _save(picture, "PNG")) <= _MAX_PNG_BYTES
    ):
        return png
    return _save(picture, "JPEG")


def _flatten(source: Image.Image) -> Image.Image:
    """Return the picture upright, scaled down, on white, and without metadata such as GPS."""
    source.load()
    factor = max(max(source.size) // _MAX_EDGE, 1)
    width, height = source.size
    picture = Image.new("RGB", (math.ceil(width / factor), math.ceil(height / factor)), "white")
    # In strips, because each conversion of the whole picture would be one more copy in memory.
    rows = factor * max(_STRIP_PIXELS // (width * factor), 1)
    for top in range(0, height, rows):
        strip = source.crop((0, top, width, min(top + rows, height)))
        if strip.mode.startswith("I;16"):
            strip = strip.convert("I").point(lambda value: value / 256)
        strip = strip.convert("RGBA" if strip.has_transparency_data else "RGB").reduce(factor)
        picture.paste(strip, (0, top // factor), mask=strip if strip.mode == "RGBA" else None)
    picture.thumbnail((_MAX_EDGE, _MAX_EDGE), Image.Resampling.LANCZOS)
    # Cameras and editors write faulty metadata, which is no reason to refuse the picture.
    with suppress(SyntaxError, TypeError, ValueError, struct.error):
        if orientation := source.getexif().get(ExifTags.Base.Orientation):
            picture.getexif()[ExifTags.Base.Orientation] = orientation
            ImageOps.exif_transpose(picture, in_place=True)
    return picture


def _save(picture: Image.Image, file_format: str) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, file_format, quality=85)
    return buffer.getvalue()


if __name__ == "__main__":
    child_main(convert)
