"""Scanned PDFs, as pictures for a model that can see, and through OCR for one that cannot."""

import io
import os

import pytest
from PIL import Image
from pypdf import PdfWriter

from cornbot.core.session_types import Entry
from cornbot.db import sessions
from cornbot.features.attachments import attachment_reader
from cornbot.media import decoding
from cornbot.media.decoding import DecodingBudget
from tests.media.samples import pdf, scan
from tests.runtime.harness import open_harness


@pytest.fixture
def read(tmp_path, monkeypatch):
    async def read(data, *, vision, **limits):
        async def download(*_):
            return data

        monkeypatch.setattr(attachment_reader, "download", download)
        models = {"default": {"provider": "plugin", "name": "agent", "vision": vision}}
        async with open_harness(tmp_path, models=models, limits=limits) as harness:
            env = harness.env
            reader = attachment_reader.AttachmentReader(
                env.settings, env.db, env.clock, env.models, None, DecodingBudget()
            )
            await env.db.write(lambda tx: sessions.ensure(tx, "!room", "!room"))
            session = await env.db.read(lambda tx: sessions.get(tx, "!room"))
            entry = Entry("$file", "user", "[file: bill.pdf]\nHow much?")
            return await reader.read(session, "@alice:localhost", entry, {}, among=1)

    return read


def joined(*files):
    writer, buffer = PdfWriter(), io.BytesIO()
    for file in files:
        writer.append(io.BytesIO(file))
    writer.write(buffer)
    return buffer.getvalue()


async def test_a_model_that_can_see_gets_the_scanned_pages_that_fit(read, monkeypatch):
    monkeypatch.setattr(decoding, "has_ocr", lambda: False)
    result = await read(joined(pdf("Cover letter"), scan("One", "Two", "Three")), vision=True)
    assert "Cover letter\n\n[Page 2 of 4]\n[Shown in picture 1.]" in result.entry.text
    pages = [Image.open(io.BytesIO(image.data)) for image in result.entry.images]
    assert [page.width for page in pages] == [1568, 1568]
    assert all(page.convert("L").getextrema()[0] < 50 for page in pages)
    assert "only 2 of the 3 scanned pages" in result.notice


async def test_without_vision_or_ocr_the_sender_is_told_what_would_help(read, monkeypatch):
    monkeypatch.setattr(decoding, "has_ocr", lambda: False)
    result = await read(scan("One"), vision=False)
    assert "It is a scan" in result.notice and "ocr" in result.notice
    assert result.has_question and result.entry.text.endswith("How much?")


async def test_real_ocr_reads_a_scan_for_a_model_that_cannot_see(read):
    if not os.environ.get("CI") and not decoding.has_ocr():
        pytest.skip("the ocr extra is not installed")
    pages = scan("Gas bill for March\nPlease pay 84.20 by Friday", "Past the limit")
    result = await read(pages, vision=False, scan_pages=1)
    assert "Gas bill for March" in result.entry.text and "84.20" in result.entry.text
    assert not result.entry.images and "only 1 of the 2 scanned pages" in result.notice
