"""Decode pictures and PDFs within limits of time and memory."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from cornbot.core.fair_limit import FairLimit
from cornbot.core.turn import Image
from cornbot.media.child_process import run_in_child
from cornbot.media.errors import TimeLimitError, UnreadableError

T = TypeVar("T")

_SECONDS = 60
_MEMORY = 2**30
_SMALL_MEMORY = 2**28
_MAX_SMALL_DECODERS = 3


class DecodingBudget:
    """The memory that all decoders share: three may use 256 MiB each, and one 1 GiB.

    What a file needs is not known until it is decoded. So each gets the small allowance first,
    and waits for the large one only if that fails. Rooms take turns at both.
    """

    def __init__(self) -> None:
        self._small = FairLimit(_MAX_SMALL_DECODERS, per_owner=1)
        self._large = FairLimit(1, per_owner=1)

    async def run(self, room: str, read: Callable[[int], Awaitable[T]]) -> T:
        """Call `read` with the bytes of memory that it may use. Raises Unreadable."""
        try:
            async with self._small.hold(room):
                return await read(_SMALL_MEMORY)
        except TimeLimitError:
            raise
        except UnreadableError:
            # Some decoders report a lack of memory as a damaged file, or crash.
            async with self._large.hold(room):
                return await read(_MEMORY)


async def read_image(data: bytes, memory: int | None = None) -> Image:
    """Return any picture as a PNG or JPEG that every provider accepts."""
    scaled = await _decode("cornbot.media.image_decoder", data, memory)
    return Image("image/png" if scaled.startswith(b"\x89PNG") else "image/jpeg", scaled)


async def read_pdf(data: bytes, limit: int, memory: int | None = None) -> str:
    """Return at most `limit` + 1 characters, so that the caller can tell that there was more."""
    return (await _decode("cornbot.media.pdf_decoder", data, memory, str(limit))).decode()


async def _decode(module: str, data: bytes, memory: int | None, *arguments: str) -> bytes:
    return await run_in_child(module, data, *arguments, seconds=_SECONDS, memory=memory or _MEMORY)
