"""A child process that turns any picture into a PNG or JPEG that every provider takes."""

import io
import struct
from contextlib import suppress

import pi_heif
from PIL import Image, ImageOps

from cornbot.media.child import serve
from cornbot.media.errors import Unreadable

# Anthropic's limit, the smallest of the providers'. One size serves all, because a picture
# stays in the history when the session's model changes or falls back.
_LONGEST_EDGE = 1568
_PNG_BYTES = 1_000_000
_MEGAPIXELS = 64
_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "AVIF", "HEIF")


def convert(data: bytes) -> bytes:
    pi_heif.register_heif_opener()
    Image.init()
    # Checked below, once a JPEG has been told to decode at a fraction of its size.
    Image.MAX_IMAGE_PIXELS = None
    try:
        source = Image.open(io.BytesIO(data), formats=[f for f in _FORMATS if f in Image.OPEN])
        width, height = source.size
        source.draft("RGB", (_LONGEST_EDGE, _LONGEST_EDGE))
        if source.width * source.height > _MEGAPIXELS * 10**6:
            raise Unreadable(
                f"It unpacks to {width:,} × {height:,} pixels, and the limit is "
                f"{_MEGAPIXELS} megapixels. Send a smaller picture."
            )
        picture = _flatten(source)
    except (Unreadable, MemoryError):
        raise
    except Exception:  # Each format's decoder fails in its own way.
        raise Unreadable("The picture is damaged. Send it again.") from None
    # Screenshots keep their sharp edges, where that is affordable.
    if source.format in ("PNG", "GIF", "BMP") and len(png := _save(picture, "PNG")) <= _PNG_BYTES:
        return png
    return _save(picture, "JPEG")


def _flatten(source: Image.Image) -> Image.Image:
    """Upright, small enough, on white, and without metadata such as where it was taken."""
    source.load()
    # Cameras and editors write faulty metadata, with which the picture itself is still good.
    with suppress(SyntaxError, TypeError, ValueError, struct.error):
        ImageOps.exif_transpose(source, in_place=True)
    if source.mode.startswith("I;16"):
        source = source.convert("I").point(lambda value: value / 256)
    picture = source.convert("RGBA" if source.has_transparency_data else "RGB")
    picture.thumbnail((_LONGEST_EDGE, _LONGEST_EDGE), Image.Resampling.LANCZOS)
    flat = Image.new("RGB", picture.size, "white")
    flat.paste(picture, mask=picture if picture.mode == "RGBA" else None)
    return flat


def _save(picture: Image.Image, kind: str) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, kind, quality=85)
    return buffer.getvalue()


if __name__ == "__main__":
    serve(convert)
