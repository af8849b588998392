"""A file is still read after a short outage of its server, and given up after a long one."""

import pytest

from cornbot.core.clock import Clock
from cornbot.core.errors import MatrixError
from cornbot.features.attachments import attachment_reader
from cornbot.media.decoding import DecodingBudget
from cornbot.media.errors import UnreadableError
from tests.runtime.harness import open_harness


class InstantClock(Clock):
    """Adds up the time that it is asked to sleep, without waiting."""

    slept = 0

    async def sleep(self, seconds):
        self.slept += seconds


@pytest.fixture
async def download_after(tmp_path, monkeypatch):
    """`await download_after(seconds)` downloads from a server that is away for that long."""
    clock = InstantClock()

    async def download_after(seconds):
        async def download(client, content, limit):
            if clock.slept < seconds:
                raise MatrixError("Failed to fetch remote media", status=502)
            return b"Rent is due"

        monkeypatch.setattr(attachment_reader, "download", download)
        return await reader._download({})

    async with open_harness(tmp_path) as harness:
        env = harness.env
        reader = attachment_reader.AttachmentReader(
            env.settings, env.db, clock, env.models, None, DecodingBudget()
        )
        yield download_after


async def test_a_download_outlasts_a_restart_of_its_server(download_after):
    assert await download_after(55) == b"Rent is due"


async def test_a_download_is_given_up_if_its_server_stays_away(download_after):
    with pytest.raises(UnreadableError, match="could not be downloaded"):
        await download_after(65)
