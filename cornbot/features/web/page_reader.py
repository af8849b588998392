"""Turn a web address into text for the model."""

import asyncio
import re
from dataclasses import dataclass
from functools import partial

from cornbot.config.settings import Settings
from cornbot.core.fair_semaphore import FairSemaphore
from cornbot.features.web.conversation_links import Address
from cornbot.features.web.download import Download, download
from cornbot.features.web.errors import WebError
from cornbot.features.web.ssrf_guard import AddressGuard
from cornbot.media.child_process import run_in_child
from cornbot.media.decoding import DecodingBudget, read_document, read_pdf
from cornbot.media.errors import UnreadableError
from cornbot.media.file_types import FileType, detect_file_type
from cornbot.media.text_files import read_text

MAX_CHARS = 200_000
# A download is held in memory until it has been decoded.
_MAX_DOWNLOADS = 8
_MAX_DOWNLOADS_PER_ROOM = 4
_DECODING_S = 60
_HTML_TYPES = ("text/html", "application/xhtml+xml")
_OWN_TAG = re.compile(r"<(?=[\s/]{0,20}web_content)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Page:
    url: str
    """The address that was asked for."""
    text: str


class PageReader:
    """Downloads and decodes pages. To bound memory use, all turns of a process share one reader."""

    def __init__(self, decoders: DecodingBudget) -> None:
        self._downloads = FairSemaphore(_MAX_DOWNLOADS, _MAX_DOWNLOADS_PER_ROOM)
        self._decoders = decoders

    async def read(self, address: Address, settings: Settings, room: str) -> Page:
        """Return a page's main text, cut at `MAX_CHARS`. Raises WebError."""
        assert settings.web
        typed_host = address.url.host if address.is_typed else None
        guard = AddressGuard(settings.web.allow_private, typed_host)
        seconds = settings.limits.web_page_s + _DECODING_S
        try:
            async with asyncio.timeout(seconds), self._downloads.hold(room):
                text = await self._decode(await download(address.url, guard, settings.limits), room)
        except UnreadableError as error:
            raise WebError(str(error)) from None
        except TimeoutError:
            raise WebError(f"Reading it took longer than {seconds:g} s.") from None
        if not text.strip():
            raise WebError("It is empty.")
        if len(text) > MAX_CHARS:
            text = f"{text[:MAX_CHARS]}\n[The rest is cut off.]"
        return Page(str(address.url), text.replace("\0", ""))

    async def _decode(self, file: Download, room: str) -> str:
        file_type = detect_file_type(file.data)
        if file_type is FileType.PDF:
            return await self._decoders.run(room, partial(read_pdf, file.data, MAX_CHARS))
        if file.media_type in _HTML_TYPES and file.data:
            return await self._decoders.run(room, partial(_read_html, file))
        if file_type is FileType.DOCUMENT:
            return await self._decoders.run(room, partial(read_document, file.data, MAX_CHARS))
        try:
            return (await asyncio.to_thread(read_text, file.data, MAX_CHARS)).text
        except UnreadableError:
            raise WebError("It is not a web page, a document or a text.") from None


async def _read_html(file: Download, memory: int) -> str:
    header = f"{file.url}\n{file.charset or ''}\n".encode(errors="replace")
    decoder, limit = "cornbot.features.web.html_text_extractor", str(MAX_CHARS + 1)
    text = await run_in_child(
        decoder, header + file.data, limit, seconds=_DECODING_S, memory=memory
    )
    return text.decode()


def as_web_content(text: str) -> str:
    """Wrap text in `<web_content>` tags, escaping any such tag inside the text."""
    return f"<web_content>\n{_OWN_TAG.sub('&lt;', text)}\n</web_content>"
