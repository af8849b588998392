"""Pictures and PDFs, decoded within limits."""

from cornbot.core.turn import Image
from cornbot.media.child import decode

_SECONDS = 60
_MEMORY = 2**30


async def read_image(data: bytes) -> Image:
    scaled = await decode("cornbot.media.image_decoder", data, seconds=_SECONDS, memory=2 * _MEMORY)
    return Image("image/png" if scaled.startswith(b"\x89PNG") else "image/jpeg", scaled)


async def read_pdf(data: bytes, limit: int) -> str:
    """At most `limit` + 1 characters, so that the caller can tell that there was more."""
    text = await decode(
        "cornbot.media.pdf_decoder", data, str(limit), seconds=_SECONDS, memory=_MEMORY
    )
    return text.decode()
