"""A child process that extracts a PDF's text."""

import io

from pypdf import PdfReader
from pypdf.errors import LimitReachedError

from cornbot.media.child_process import child_main
from cornbot.media.errors import UnreadableError


def convert(data: bytes, limit: str) -> bytes:
    try:
        text = _extract(PdfReader(io.BytesIO(data)), int(limit))
    except (UnreadableError, MemoryError):
        raise
    except LimitReachedError:
        raise MemoryError from None
    except Exception:  # A damaged file makes pypdf raise almost anything.
        raise UnreadableError("The PDF is damaged. Export it again.") from None
    if not text:
        raise UnreadableError(
            "The PDF holds no text, so it may be a scan. Send its pages as pictures."
        )
    return text.replace("\0", "").encode(errors="replace")


def _extract(reader: PdfReader, limit: int) -> str:
    # One that only forbids printing or copying opens with the empty password.
    if reader.is_encrypted and not reader.decrypt(""):
        raise UnreadableError("The PDF needs a password. Send a copy without one.")
    text = ""
    for number, page in enumerate(reader.pages, 1):
        if words := page.extract_text().strip():
            text += f"[Page {number} of {len(reader.pages)}]\n{words}\n\n"
        if len(text) > limit + 2:
            break
    return text.rstrip()[: limit + 1]


if __name__ == "__main__":
    child_main(convert)
