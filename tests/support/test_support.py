"""The tools that other tests lean on do what they say."""

import aiohttp
import pytest

from tests.support.person import Person, Refusal


@pytest.mark.parametrize("encrypted", [False, True])
async def test_two_people_see_the_same_room(alice, bob, encrypted):
    room = await alice.room(bob, encrypted=encrypted)
    thread = await room.thread()
    said, regretted = await thread.say("Fiday"), await thread.say("Never mind")
    await thread.edit(said, "Friday")
    await thread.redact(regretted)
    await bob.sees(thread).react(said, "👍")
    await bob.sees(room).upload(b"corn", "list.txt", "text/plain")

    [first] = await bob.sees(thread).messages()
    assert (first.text, first.reactions) == ("Friday", [(bob.user_id, "👍")])
    assert first.encrypted == encrypted
    assert [m.event_id for m in await room.messages() if m.redacted] == [regretted]
    file = await room.wait_for(lambda message: message.text == "list.txt")
    assert await alice.download(file.content) == b"corn"


async def test_the_proxy_records_and_fails_as_told(alice, proxy, homeserver_url, cleanup):
    room = await alice.room()
    behind = Person(homeserver_url, alice.account)
    cleanup.push_async_callback(behind.close)

    proxy.inject("PUT .*/send/", status=502)
    with pytest.raises(Refusal, match="502"):
        await behind.sees(room).say("refused")
    proxy.inject("PUT .*/send/", lose_response=True)
    await behind.sees(room).say("sent twice")
    proxy.inject("/versions", cut_after=5)
    with pytest.raises(aiohttp.ClientPayloadError):
        await (await behind.http.get(f"{proxy.url}/_matrix/client/versions")).read()

    assert [request.status for request in proxy.seen("/send/")] == [502, 200, 200]
    assert [message.text for message in await room.messages()] == ["sent twice"]
