"""Files to and from the media store."""

import pytest

from cornbot.core.clock import Clock
from cornbot.core.errors import Refused
from cornbot.matrix import media
from cornbot.matrix.client import Client

DATA = bytes(range(256)) * 40


@pytest.fixture
async def client(proxy, register):
    client = Client(proxy.url, Clock())
    client.token = (await register("cornbot")).access_token
    yield client
    await client.close()


@pytest.mark.parametrize("encrypted", [False, True])
async def test_files_pass_between_the_bot_and_another_client(proxy, client, alice, encrypted):
    sent = await media.upload(client, DATA, "text/plain\r\nX: y", "notes.txt", encrypted)
    assert await alice.download(sent) == DATA
    (upload,) = proxy.seen("upload")
    assert (upload.body == DATA) == ("filename" in upload.query) == (not encrypted)

    content = await (await alice.room(encrypted=encrypted)).store_media(DATA, "image/png")
    assert await media.download(client, content, len(DATA)) == DATA
    with pytest.raises(Refused, match=r"limits\.attachment_bytes"):
        await media.download(client, {**content, "info": {"size": 1}}, len(DATA) - 1)


async def test_a_damaged_attachment_is_refused(client):
    file = (await media.upload(client, DATA, "text/plain", "notes.txt", True))["file"]
    for change in (
        {"hashes": {"sha256": "A" * 43}},
        {"hashes": None},
        {"key": {"k": "short"}},
        {"iv": 7},
        {"url": "mxc://localhost/../../sync"},
    ):
        with pytest.raises(Refused, match="send it again"):
            await media.download(client, {"file": file | change}, len(DATA))


async def test_an_older_server_is_asked_in_the_older_way(proxy, client):
    proxy.inject("client/v1/media", status=404, body={"errcode": "M_UNRECOGNIZED"})
    proxy.inject("media/v3/download", status=200, body={"old": 1})
    assert await media.download(client, {"url": "mxc://localhost/abc"}, 100) == b'{"old": 1}'
