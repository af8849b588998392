"""Decode pictures, PDFs and other documents, each in a child process with limits.

Every function here raises UnreadableError for a file that it cannot read.
"""

import base64
import importlib.util
import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from cornbot.core.executor_types import Image
from cornbot.core.fair_semaphore import FairSemaphore
from cornbot.media.child_process import run_in_child
from cornbot.media.errors import TimeLimitError, UnreadableError

T = TypeVar("T")

_SECONDS = 60
_MEMORY = 2**30
_SMALL_MEMORY = 2**28
_MAX_SMALL_DECODERS = 3
_OCR_SECONDS = 360
_OCR_MEMORY = 3 * 2**30
_SCAN_DECODER = "cornbot.media.scanned_pdf_decoder"


@dataclass(frozen=True, slots=True)
class PdfText:
    """The text of a PDF, page by page."""

    page_count: int
    pages: Sequence[str]
    """There are fewer than `page_count` if a limit was reached."""
    scans: Sequence[int]
    """The indexes of the pages that have a picture and hardly any text."""

    @property
    def text(self) -> str:
        numbered = enumerate(self.pages, 1)
        return "\n\n".join(
            f"[Page {n} of {self.page_count}]\n{text}" for n, text in numbered if text
        )


class DecodingBudget:
    """The memory that all decoders share: three may use 256 MiB each, and one 1 GiB.

    How much memory a file needs is not known until it is decoded. So each file is first tried with
    the small allowance, and waits for the large one only if that fails. Waiting rooms are served in
    turn.
    """

    def __init__(self) -> None:
        self._small = FairSemaphore(_MAX_SMALL_DECODERS, per_owner=1)
        self._large = FairSemaphore(1, per_owner=1)

    async def run(self, room: str, read: Callable[[int], Awaitable[T]]) -> T:
        """Call `read` with the bytes of memory that it may use. Raises UnreadableError."""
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


async def read_document(data: bytes, limit: int, memory: int | None = None) -> str:
    """Return a `FileType.DOCUMENT` as Markdown, cut at `limit` + 1 characters."""
    return (await _decode("cornbot.media.document_decoder", data, memory, str(limit))).decode()


async def read_pdf(data: bytes, limit: int, memory: int | None = None) -> str:
    """Return at most `limit` + 1 characters, so that the caller can tell that there was more."""
    pdf = await read_pdf_pages(data, limit, memory)
    if not any(pdf.pages):
        raise UnreadableError("The PDF holds no text, so it may be a scan.")
    return pdf.text[: limit + 1]


async def read_pdf_pages(data: bytes, limit: int, memory: int | None = None) -> PdfText:
    """Read pages until there are more than `limit` characters, or time is running out."""
    arguments = str(limit), str(_SECONDS / 2)
    fields = json.loads(await _decode("cornbot.media.pdf_decoder", data, memory, *arguments))
    return PdfText(**fields)


async def render_pages(
    data: bytes, indexes: Sequence[int], memory: int | None = None
) -> tuple[Image, ...]:
    """Return pages of a PDF as pictures."""
    output = await _decode(_SCAN_DECODER, data, memory, "pictures", "0", *map(str, indexes))
    return tuple(Image("image/jpeg", base64.b64decode(page)) for page in json.loads(output))


def has_ocr() -> bool:
    """Whether the `ocr` extra is installed."""
    return all(map(importlib.util.find_spec, ("rapidocr", "onnxruntime")))


async def recognize_pages(data: bytes, indexes: Sequence[int]) -> dict[int, str]:
    """Return the OCR text of PDF pages by index. If time runs out, later pages are missing."""
    arguments = "ocr", str(_OCR_SECONDS - _SECONDS), *map(str, indexes)
    output = await run_in_child(
        _SCAN_DECODER, data, *arguments, seconds=_OCR_SECONDS, memory=_OCR_MEMORY
    )
    return dict(zip(indexes, json.loads(output), strict=False))


async def _decode(module: str, data: bytes, memory: int | None, *arguments: str) -> bytes:
    return await run_in_child(module, data, *arguments, seconds=_SECONDS, memory=memory or _MEMORY)
