"""Rooms take turns at reading attachments, within one budget of memory."""

import asyncio
import io
from collections import Counter
from types import SimpleNamespace

import pytest
from PIL import Image

from cornbot.core.session_types import Entry
from cornbot.db import sessions
from cornbot.features.attachments import attachment_reader
from cornbot.media import decoding
from cornbot.media.child_process import run_in_child
from cornbot.media.decoding import DecodingBudget
from cornbot.media.errors import UnreadableError
from tests.media.samples import pdf, picture
from tests.runtime.harness import open_harness
from tests.support.waiting import eventually

GIB = 2**30


@pytest.fixture
async def read(tmp_path, monkeypatch):
    """`await read(room, data)` reads an attachment, with its download left out."""

    async def download(client, content, limit):
        return content["data"]

    monkeypatch.setattr(attachment_reader, "download", download)
    async with open_harness(tmp_path) as harness:
        env = harness.env
        reader = attachment_reader.AttachmentReader(
            env.settings, env.db, env.clock, env.models, None, DecodingBudget()
        )

        async def read(room, data):
            await env.db.write(lambda tx: sessions.ensure(tx, room, room))
            session = await env.db.read(lambda tx: sessions.get(tx, room))
            entry = Entry("$file", "user", "")
            return await reader.read(session, "@alice:localhost", entry, {"data": data}, among=1)

        yield read


@pytest.fixture
def slow_pdfs(monkeypatch):
    """Holds the decoding of PDFs until `finish` is set, and adds up the memory that they get."""
    state = SimpleNamespace(finish=asyncio.Event(), allowed=Counter(), most=0)

    async def held(module, data, *arguments, seconds, memory):
        if "pdf" not in module:
            return await run_in_child(module, data, *arguments, seconds=seconds, memory=memory)
        state.allowed[memory] += 1
        state.most = max(state.most, sum(state.allowed.elements()))
        try:
            await state.finish.wait()
            await asyncio.sleep(0)
            if memory < GIB:
                raise UnreadableError("It needs more memory.")
            return b'{"page_count": 1, "pages": ["Rent is due"], "scans": []}'
        finally:
            state.allowed[memory] -= 1

    monkeypatch.setattr(decoding, "run_in_child", held)
    return state


async def test_slow_pdfs_in_one_room_do_not_hold_up_files_in_another(read, slow_pdfs):
    slow = asyncio.gather(*(read("!busy", pdf("Slow")) for _ in range(9)))
    try:
        await eventually(lambda: slow_pdfs.most)
        async with asyncio.timeout(20):
            assert "hello" in (await read("!quiet", b"hello")).entry.text
            assert (await read("!quiet", picture())).entry.images
    finally:
        slow_pdfs.finish.set()
        assert all("Rent is due" in each.entry.text for each in await slow)


async def test_decoders_share_one_budget_and_a_large_file_still_gets_its_turn(read, slow_pdfs):
    large = asyncio.gather(*(read(f"!room{n}", pdf("Large")) for n in range(10)))
    await eventually(lambda: slow_pdfs.allowed.total() >= 3)
    slow_pdfs.finish.set()
    assert all("Rent is due" in each.entry.text for each in await large)
    assert slow_pdfs.most <= 1.75 * GIB


async def test_a_picture_of_64_megapixels_is_decoded_without_copies_of_it():
    source = Image.new("LA", (8000, 8000), (0, 0))
    source.paste((0, 255), (0, 4000, 8000, 8000))
    source.save(data := io.BytesIO(), "PNG", compress_level=1)
    scaled = await run_in_child(
        "cornbot.media.image_decoder", data.getvalue(), seconds=60, memory=GIB // 2
    )
    shown = Image.open(io.BytesIO(scaled))
    assert shown.size == (1568, 1568)
    assert [shown.getpixel((9, y))[0] for y in (0, 770, 800, 1567)] == [255, 255, 0, 0]
