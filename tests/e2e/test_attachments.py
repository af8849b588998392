"""Pictures, files and voice messages, from the room to the model."""

import io
import os
import random
from importlib.util import find_spec

import pytest
from PIL import Image

from tests.media.samples import pdf, picture, picture_bomb, saved, scan, speech
from tests.support.media_server import download
from tests.support.model import Call, Fail, Reply
from tests.support.state_files import files_holding
from tests.support.waiting import eventually

WESTERN = "Crème brûlée für 5 € – “très bien”"
VOICE = {"org.matrix.msc3245.voice": {}}


async def send(place, data, name, media_type, **how):
    return await place.answer_to(await place.upload(data, name, media_type, **how))


async def notices(place, bot):
    return [m.text for m in await place.messages(bot) if m.msgtype == "m.notice"]


async def test_pictures_and_files_reach_the_model_from_an_encrypted_thread(alice, new_bot, model):
    names = ("anthropic", "openai")
    bot = await new_bot({"models": {name: model.table(name) for name in names}})
    thread = await (await alice.room(bot, encrypted=True)).thread()

    answer = await send(
        thread, picture((3000, 2000), "JPEG"), "a.jpg", "image/jpeg", caption="Red?"
    )
    assert answer.encrypted and answer.thread == thread.root and "Red?" in answer.text
    for name in names:
        await thread.ask(f"/model {name}")
        await thread.ask("And now?")
    assert [request.provider for request in model.requests] == ["ollama", *names]
    for request in model.requests:
        (image,) = request.images
        assert Image.open(io.BytesIO(image.data)).size == (1568, 1045)

    for data, name, words in [
        (WESTERN.encode("utf-16"), "notepad.txt", WESTERN),
        (WESTERN.encode("cp1252"), "excel.csv", WESTERN),
        (b"def f():\n    return '```'\n", "code.py", "def f():\n    return '```'"),
        (pdf("Rent is due", "on Friday"), "lease.pdf", "on Friday"),
        (saved("letter.docx"), "letter.docx", "| Coach | 12 € |"),
    ]:
        answer = await send(thread, data, name, "application/octet-stream", caption="Read this")
        assert answer.msgtype == "m.text"
        assert all(part in model.last_request.question for part in (name, words, "Read this"))

    guesses = [notice for notice in await notices(thread, bot) if "guessed" in notice]
    assert len(guesses) == 1 and "excel.csv is encoded as Windows-1252" in guesses[0]

    await send(thread, scan("Gas bill", "Page two"), "bill.pdf", "application/pdf")
    assert len(model.last_request.images) == 3 and "picture 2" in model.last_request.question

    asked = await thread.upload(b"Milk and eggs", "list.txt", "text/plain", caption="Cuont these")
    first = await thread.answer_to(asked)
    edit = await thread.edit(asked, "Count these", msgtype="m.file", filename="list.txt")
    assert (await thread.answer_to(edit)).event_id == first.event_id
    assert model.last_request.question == "(file: list.txt)\n```\nMilk and eggs\n```\nCount these"
    assert not model.rejections


async def test_a_bad_attachment_gets_one_notice_and_its_caption_an_answer(alice, new_bot, model):
    blind = model.table("openai", vision=False, context_tokens=4096)
    bot = await new_bot({"limits": {"attachment_bytes": 600_000}, "models": {"blind": blind}})
    room = await alice.room(bot)
    for data, name, media_type, cause in [
        (b"x" * 600_001, "large.txt", "text/plain", "limits.attachment_bytes"),
        (picture((500, 500))[:200], "cut.png", "image/png", "damaged"),
        (b"not a picture", "fake.jpg", "image/jpeg", "damaged"),
        (pdf("Cut")[:90], "cut.pdf", "application/pdf", "damaged"),
        (picture_bomb(), "bomb.png", "image/png", "megapixels"),
        (random.Random(1).randbytes(999), "a_*b*.zip", "application/zip", "not a kind of file"),
        (saved("locked.docx"), "locked.docx", "application/octet-stream", "password"),
        (b"", "empty.txt", "text/plain", "empty"),
        (b"\0\0\0\x18ftypmp42", "film.mp4", "video/mp4", "video"),
        (b"OggS\0 sound", "voice.ogg", "audio/ogg", "[voice]"),
    ]:
        thread = await room.thread()
        answer = await send(thread, data, name, media_type, caption="What is 2 + 2?")
        assert answer.msgtype == "m.text" and "What is 2 + 2?" in answer.text
        (notice,) = await notices(thread, bot)
        assert cause in notice and name in notice
        assert not model.last_request.images

    await room.ask("/model blind")
    thread, asked = await room.thread(), len(model.requests)
    alone = await send(thread, picture(), "cat.png", "image/png")
    assert "cannot see pictures" in alone.text and await notices(thread, bot) == [alone.text]
    assert len(model.requests) == asked
    answer = await send(thread, picture(), "cat.png", "image/png", caption="Name a cat")
    assert "Name a cat" in answer.text and not model.last_request.images

    thread = await room.thread()
    answer = await send(thread, b"1, 2, 3\n" * 70_000, "long.csv", "text/csv", caption="Sum it")
    assert answer.msgtype == "m.text" and "1, 2, 3" in model.last_request.question
    (notice,) = await notices(thread, bot)
    assert "only the first" in notice

    lease = "".join(f"Clause {n} is dull.\n" for n in range(9000)) + "The key is under the gnome7."
    model.script(Call("read_document", {"find": "the KEY"}), "Look in the garden.")
    asked = await room.upload(lease.encode(), "lease.txt", "text/plain", caption="Where is it?")
    assert (await room.answer_to(asked)).text == "Look in the garden."
    assert "gnome7" not in model.requests[-2].text
    assert "gnome7" in model.last_request.results[0].text
    # The other thread's document is not offered here.
    assert "long.csv" not in str(model.last_request.tools["read_document"])
    model.script(Call("read_document", {"start": len(lease) - 20}), "Still there.")
    await room.ask("Read the end again")
    assert "gnome7" in model.last_request.results[0].text
    await room.redact(asked)
    await room.ask("And now?")
    assert "read_document" not in model.last_request.tools
    await eventually(lambda: not files_holding(bot, "gnome7"))


async def test_a_voice_message_is_transcribed_by_a_server(alice, bob, new_bot, model):
    voice = {"provider": "openai", "name": "whisper-1", "api_key": "dummy"}
    voice |= {"base_url": model.table("openai")["base_url"], "users": [alice.user_id]}
    bot = await new_bot({"voice": voice, "limits": {"daily_tokens_per_user": 90_000}})
    thread = await (await alice.room(bot, encrypted=True)).thread()
    model.transcript = "Where is the station?"
    answer = await send(thread, b"OggS\0 sound", "Voice message", "audio/ogg", **VOICE)
    assert "Where is the station?" in answer.text
    assert await notices(thread, bot) == ["I heard: Where is the station?"]
    (heard,) = model.transcriptions
    assert (heard.filename, heard.data) == ("voice.ogg", b"OggS\0 sound")

    barred = await send(await bob.room(bot), b"OggS\0 sound", "a.ogg", "audio/ogg", **VOICE)
    assert "voice.users" in barred.text and len(model.transcriptions) == 1

    model.transcript = Fail(401)
    failed = await send(thread, b"OggS\0 sound", "Voice message", "audio/ogg", **VOICE)
    assert failed.msgtype == "m.notice" and "voice.api_key" in failed.text
    assert "no message here" in (await thread.ask("/retry")).text
    assert len(model.requests) == 1

    model.script(Reply("Dear.", usage=(90_000, 1)))
    await thread.ask("Spend it all")
    heard_so_far = len(model.transcriptions)
    broke = await send(thread, b"OggS\0 sound", "Voice message", "audio/ogg", **VOICE)
    assert "daily_tokens_per_user" in broke.text and len(model.transcriptions) == heard_so_far


async def test_a_real_whisper_hears_a_question_and_the_answer_of_a_real_voice(
    alice, new_bot, model, program, tmp_path
):
    program("espeak-ng")
    if not os.environ.get("CI") and not all(map(find_spec, ("faster_whisper", "piper"))):
        pytest.skip("the voice and speech extras are not installed")
    from huggingface_hub.constants import HF_HOME

    bot = await new_bot(
        {
            "voice": {"provider": "local", "name": "openai/whisper-tiny"},
            "speech": {"provider": "local", "name": "en_US-ljspeech-medium"},
        },
        env={"CACHE_DIRECTORY": str(tmp_path / "cache"), "HF_HOME": HF_HOME},
    )
    room = await alice.room(bot, encrypted=True)
    spoken = speech("Please remind me to water the garden tomorrow morning.")
    model.script(
        lambda request: f"Bring the **yellow umbrella** to the station. {request.question}"
    )
    asked = await room.upload(spoken, "Voice message", "audio/ogg", **VOICE)
    answer = await room.answer_to(asked, timeout=240)
    # The smallest Whisper mishears a synthetic word or two, and which ones depends on the machine.
    heard = model.last_request.question.lower()
    assert sum(word in heard for word in ("remind", "water", "garden", "tomorrow", "morning")) >= 3
    assert heard in answer.text.lower()

    voice = await room.wait_for(lambda m: m.sender == bot.user_id and m.msgtype == "m.audio", 240)
    sound = await download(alice, voice)
    assert voice.encrypted and sound.startswith(b"OggS") and b"OpusHead" in sound[:40]
    await room.ask("!speak off")
    await room.answer_to(await room.upload(sound, "Voice message", "audio/ogg", **VOICE), 240)
    heard = model.last_request.question.lower()
    assert sum(word in heard for word in ("bring", "yellow", "umbrella", "station")) >= 3


async def test_in_a_group_an_attachment_is_read_once_it_is_asked_about(alice, bob, bot, model):
    room = await alice.room(bot, bob)
    photo = await bob.sees(room).upload(picture(), "cat.png", "image/png")
    await room.ask("Good morning", mention=bot)
    assert not model.last_request.images
    await room.ask("What is on it?", mention=bot, reply_to=photo)
    assert len(model.last_request.images) == 1

    await room.thread_from(photo).ask("Is it a cat?", mention=bot)
    assert len(model.last_request.images) == 1

    notes = await room.upload(b"The code is xylophone9", "notes.txt", "text/plain")
    model.script("It is in your notes.")
    await room.ask("What is the code?", mention=bot)
    assert "xylophone9" in model.last_request.text

    await room.redact(notes)
    await bob.sees(room).redact(photo)
    await room.ask("And now?", mention=bot)
    assert "xylophone9" not in model.last_request.text and not model.last_request.images
    await eventually(lambda: not files_holding(bot, "xylophone9"))


async def test_a_failing_download_is_tried_again_and_stop_ends_a_slow_one(proxy, room, model):
    hiccup = proxy.inject("GET .*/media/download/", status=502, times=2)
    await send(room, b"Patience pays", "late.txt", "text/plain")
    assert hiccup.hits == 2 and "Patience pays" in model.last_request.question

    stalled = proxy.inject("GET .*/media/download/", stall=True)
    asked = await room.upload(b"words", "slow.txt", "text/plain", caption="Read this")
    await eventually(lambda: stalled.hits)
    await room.say("/stop")
    assert (await room.answer_to(asked)).text == "Stopped."
    assert (await room.ask("Hello")).msgtype == "m.text" and len(model.requests) == 2
