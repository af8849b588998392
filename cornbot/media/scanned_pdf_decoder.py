"""A child process that renders pages of a PDF, and returns them as pictures or reads them (OCR)."""

import base64
import io
import json
import time
from collections.abc import Iterable, Iterator

import pypdfium2
from PIL import Image

from cornbot.media.child_process import child_main
from cornbot.media.errors import UnreadableError

# The longer edge in pixels: what every provider accepts, and about 170 dpi for A4.
_PICTURE_EDGE = 1568
_OCR_EDGE = 2000


def convert(data: bytes, mode: str, seconds: str, *indexes: str) -> bytes:
    """Return a JSON list with one string for each page: its text, or a JPEG in Base64.

    `mode` is "ocr" or "pictures". OCR begins no further page after `seconds`.
    """
    try:
        if mode == "ocr":
            deadline = time.monotonic() + float(seconds)
            results = list(_recognize(_render(data, indexes, _OCR_EDGE), deadline))
        else:
            results = [_encode(page) for page in _render(data, indexes, _PICTURE_EDGE)]
    except pypdfium2.PdfiumError:
        raise UnreadableError("The PDF is damaged. Export it again.") from None
    return json.dumps(results).encode()


def _render(data: bytes, indexes: Iterable[str], edge: int) -> Iterator[Image.Image]:
    document = pypdfium2.PdfDocument(data)
    for index in indexes:
        page = document[int(index)]
        # The size is rounded up, so aim just under the edge.
        yield page.render(scale=(edge - 0.5) / max(page.get_size())).to_pil().convert("RGB")
        page.close()


def _encode(page: Image.Image) -> str:
    buffer = io.BytesIO()
    page.save(buffer, "JPEG", quality=85)
    return base64.b64encode(buffer.getvalue()).decode()


def _recognize(pages: Iterable[Image.Image], deadline: float) -> Iterator[str]:
    from rapidocr import RapidOCR
    from rapidocr.utils.output import RapidOCROutput

    # Each thread takes address space, so their number must not grow with the machine.
    engine = RapidOCR(params={"EngineConfig.onnxruntime.intra_op_num_threads": 2})
    for page in pages:
        result = engine(page)
        yield result.to_markdown() if isinstance(result, RapidOCROutput) and result.txts else ""
        if time.monotonic() > deadline:
            return


if __name__ == "__main__":
    child_main(convert)
