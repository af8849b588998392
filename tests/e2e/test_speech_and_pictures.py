"""Spoken answers and drawn pictures, from the room to the server and back."""

import asyncio
import io

import pytest
from PIL import Image

from tests.media.samples import picture
from tests.support.media_server import download, open_media_server, tone
from tests.support.model import Call
from tests.support.waiting import eventually

VOICE = {"org.matrix.msc3245.voice": {}}


@pytest.fixture
async def server():
    async with open_media_server() as server:
        yield server


async def files(place, bot, msgtype, count):
    """Wait for so many of the bot's files of a kind, and return all that there are."""

    def found():
        return [m for m in place.seen() if m.sender == bot.user_id and m.msgtype == msgtype]

    await place.room.person.until(lambda: len(found()) >= count)
    await place.room.catch_up()
    return found()


def width(data):
    return Image.open(io.BytesIO(data)).width


async def test_answers_are_spoken_once_in_an_encrypted_thread(
    alice, bob, new_bot, model, server, proxy
):
    bot = await new_bot(
        {
            "voice": model.table("openai"),
            "speech": server.table("speaker", voice="nova", users=[alice.user_id]),
            "personas": {"pirate": {"system_prompt": "Arr.", "voice": "onyx"}},
            "limits": {"daily_tokens_per_user": 20_000},
        }
    )
    room = await alice.room(bot, encrypted=True)
    thread = await room.thread("A written question gets no voice message")
    model.script("It is **north** of here.")
    await thread.answer_to(await thread.upload(b"OggS\0", "Voice message", "audio/ogg", **VOICE))
    (voice,) = await files(thread, bot, "m.audio", 1)
    assert [(each["input"], each["voice"]) for each in server.spoken] == [
        ("It is north of here.", "nova")
    ]
    assert voice.encrypted and await download(alice, voice) == tone("opus")
    audio = voice.content["org.matrix.msc1767.audio"]
    assert voice.content["org.matrix.msc3245.voice"] == {} and len(audio["waveform"]) == 100
    assert voice.content["info"] == {
        "mimetype": "audio/ogg",
        "size": len(tone("opus")),
        "duration": 2000,
    }

    await room.ask("!speak on")
    await thread.ask("!persona pirate")
    stalled = proxy.inject("POST .*/upload", stall=True)
    await thread.ask("Say this through a crash")
    await eventually(lambda: stalled.hits)
    await bot.kill()
    stalled.lift()
    await bot.start()
    await files(thread, bot, "m.audio", 2)

    server.response = {"status": 401}
    assert (await thread.ask("And this?")).msgtype == "m.text"
    await thread.wait_for(lambda m: "could not speak" in m.text and "speech.api_key" in m.text)
    assert [each["voice"] for each in server.spoken] == ["nova", "onyx", "onyx"]
    assert len(await files(room, bot, "m.audio", 2)) == 2
    assert "[speech]" in (await room.ask("!usage")).text

    others = await bob.room(bot)
    assert "speech.users" in (await others.ask("!speak on")).text
    await others.answer_to(await others.upload(b"OggS\0", "Voice message", "audio/ogg", **VOICE))
    assert "not set up to draw" in (await others.ask("!image a fox")).text
    assert len(server.spoken) == 3 and "generate_image" not in model.last_request.tools


async def test_pictures_are_drawn_and_edited_once_in_an_encrypted_thread(
    alice, bob, new_bot, model, server, proxy
):
    images = server.table("gpt-image-1", users=[alice.user_id])
    bot = await new_bot({"images": images, "limits": {"daily_tokens_per_user": 20_000}})
    thread = await (await alice.room(bot, encrypted=True)).thread()

    stalled = proxy.inject("POST .*/upload", stall=True)
    asked = await thread.say("!image a fox in the snow")
    await eventually(lambda: stalled.hits)
    await bot.kill()
    stalled.lift()
    await bot.start()
    fox = await thread.answer_to(asked)
    assert (fox.msgtype, fox.thread, fox.encrypted) == ("m.image", thread.root, True)
    assert width(await download(alice, fox)) == fox.content["info"]["w"] == 10

    # A picture that is stopped is never posted, and the thread does not wait for it.
    server.may_draw = asyncio.Event()
    await thread.say("!image a slow snail")
    await eventually(lambda: len(server.drawn) == 2)
    assert (await thread.ask("!stop")).text == "Stopped."
    second = await thread.say("!image a slower snail")
    await eventually(lambda: len(server.drawn) == 3)
    await thread.react(second, "🛑")
    await thread.ask("!model")
    server.may_draw.set()
    del server.drawn[1:]

    scarf = await thread.ask("!image give it a scarf", reply_to=fox)
    assert not model.requests

    for how in ({"reply_to": scarf}, {}):
        model.script(Call("generate_image", {"prompt": "at night"}), "Here it is.")
        assert (await thread.ask("Make it night", **how)).text == "Here it is."
        assert "is in the chat" in model.last_request.results[0].text
        assert "!image" in model.last_request.system
    model.script(Call("generate_image", {"prompt": "in blue"}), "Done.")
    photo = await thread.upload(picture((64, 48)), "me.png", "image/png", caption="Make it blue")
    await thread.answer_to(photo)
    originals = [each.get("image") and width(each["image"]) for each in server.drawn]
    assert originals == [None, 10, 20, None, 64]
    assert [each["prompt"] for each in server.drawn[:2]] == ["a fox in the snow", "give it a scarf"]
    shown = await files(thread, bot, "m.image", 5)
    assert [each.content["info"]["w"] for each in shown] == [10, 20, 30, 40, 50]

    assert "daily_tokens_per_user" in (await thread.ask("!image one more")).text
    others = await bob.room(bot)
    assert "images.users" in (await others.ask("!image a fox")).text
    await others.ask("Draw a fox")
    assert "generate_image" not in model.last_request.tools and len(server.drawn) == 5
    assert len(await thread.answers_to(asked)) == 1 and not model.rejections
