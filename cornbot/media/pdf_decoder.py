"""A child process that extracts a PDF's text, and finds the pages that are scans."""

import io
import json
import time

from pypdf import PageObject, PdfReader
from pypdf.errors import LimitReachedError

from cornbot.media.child_process import child_main
from cornbot.media.errors import UnreadableError

# Scanner apps add a line such as "Scanned with …" to the picture of a page.
_MAX_CHARS_ON_A_SCAN = 50


def convert(data: bytes, limit: str, seconds: str) -> bytes:
    """Return the fields of a `PdfText` as JSON.

    No further page is begun after `limit` characters or after `seconds`, so that a very long PDF
    is cut short and not refused.
    """
    deadline = time.monotonic() + float(seconds)
    try:
        return _extract(PdfReader(io.BytesIO(data)), int(limit), deadline)
    except (UnreadableError, MemoryError):
        raise
    except LimitReachedError:
        raise MemoryError from None
    except Exception:  # A damaged file makes pypdf raise almost anything.
        raise UnreadableError("The PDF is damaged. Export it again.") from None


def _extract(reader: PdfReader, limit: int, deadline: float) -> bytes:
    # A PDF that only forbids printing or copying opens with the empty password.
    if reader.is_encrypted and not reader.decrypt(""):
        raise UnreadableError("The PDF needs a password. Send a copy without one.")
    pages, scans = [], []
    for index, page in enumerate(reader.pages):
        text = page.extract_text().replace("\0", "").strip()[: limit + 1]
        pages.append(text.encode(errors="replace").decode())
        if len(text) <= _MAX_CHARS_ON_A_SCAN and _has_picture(page):
            scans.append(index)
        limit -= len(text)
        if limit < 0 or time.monotonic() > deadline:
            break
    return json.dumps({"page_count": len(reader.pages), "pages": pages, "scans": scans}).encode()


def _has_picture(page: PageObject) -> bool:
    try:
        return len(page.images) > 0
    except MemoryError:
        raise
    except Exception:  # A faulty picture is no reason to refuse the text.
        return True


if __name__ == "__main__":
    child_main(convert)
