"""What real clients send, on a real homeserver."""

import io
import shutil

from PIL import Image

from tests.support.model import Gate, Reply


async def test_a_group_chat(alice, bob, new_person, new_bot, model):
    ci = await new_person("ci")
    await ci.set_name("CI")
    threaded = await alice.room(ci)
    bot = await new_bot({"rooms": {threaded.id: {"auto_thread": True}}})
    room = await alice.room(bot, ci)
    await room.set_state("m.room.history_visibility", {"history_visibility": "joined"})
    secret = await ci.sees(room).say("The key is quince7", msgtype="m.notice")
    await room.invite(bob)

    # The answer is a reply to its question, since others speak meanwhile.
    model.script(Reply(gate := Gate(), "At noon."))
    question = await room.say("When is lunch?", mention=bot)
    await gate.reached()
    pill = f'Alice asked <a href="https://matrix.to/#/{bot.user_id}">it</a>'
    forwarded = await bob.sees(room).say(
        "Alice asked it", formatted_body=pill, **{"m.mentions": {}}
    )
    gate.open()
    assert (await room.answer_to(question)).relation == {"m.in_reply_to": {"event_id": question}}

    # A thread on one's own question carries on. Someone else's thread on it is for the asker.
    await room.thread_from(question).ask("And dinner?")
    assert "When is lunch?" in model.last_request.text and "At noon." in model.last_request.text
    other = await room.say("And breakfast?", mention=bot)
    await room.answer_to(other)
    aside = await bob.sees(room).thread_from(other).say("Why do you ask, Alice?")

    # An edit adds the forgotten mention, to a reply to an outsider's notice.
    failure = await ci.sees(room).say("Build 7 failed", msgtype="m.notice")
    forgot = await room.say("Explain this", reply_to=failure)
    model.script("Fine.")
    await room.ask("Meanwhile", mention=bot)
    assert "Build 7" not in model.last_request.text
    mention = {"m.mentions": {"user_ids": [bot.user_id]}}
    await bob.sees(room).edit(forgot, "Not my message", **mention)
    await room.edit(forgot, "Explain this, please", **mention)
    await room.answer_to(forgot)
    assert model.last_request.question.endswith("> Build 7 failed\n\nExplain this, please")
    assert "> CI wrote:" in model.last_request.question
    assert model.last_request.text.count("Explain this") == 1
    assert "Not my message" not in model.last_request.text

    # Bob cannot have the bot fetch what was said before he came. Alice can.
    await bob.sees(room).ask("What is this?", mention=bot, reply_to=secret)
    assert "quince7" not in model.last_request.text
    await room.wait_for(lambda m: "before you were here" in m.text)
    await room.ask("What is this?", mention=bot, reply_to=secret)
    assert "> The key is quince7" in model.last_request.question

    # Mistyped commands never reach the model, and another bot's commands are left alone.
    requests = len(model.requests)
    foreign = await room.say("!weather")
    assert "Did you mean `!clear`?" in (await room.ask("!claer")).text
    assert "Did you mean `!model`?" in (await room.ask("!models")).text
    assert "`!help` lists" in (await room.ask("!wipe", mention=bot)).text
    assert (await room.ask("!help remember")).text.startswith("`!remember")
    pill = f'<a href="https://matrix.to/#/{bot.user_id}">@[Two Words]</a> !clear'
    assert "Cleared" in (await room.ask("@[Two Words] !clear", formatted_body=pill)).text
    assert len(model.requests) == requests
    for unanswered in (forwarded, aside, foreign):
        assert not await room.answers_to(unanswered)
    assert len(await room.answers_to(forgot)) == 1

    # A client without threads carries on by plain replies, also once the bot's state is lost.
    await threaded.invite(bot)
    first = await threaded.ask("My cat is Tom", mention=bot)
    second = await threaded.ask("He is grey", reply_to=first)
    assert second.thread == first.thread and "My cat is Tom" in model.last_request.text
    await bot.stop()
    shutil.rmtree(bot.state)
    await bot.start()
    await threaded.thread_from(first.thread).ask("What colour?")
    assert "My cat is Tom" in model.last_request.text
    assert "You said: " in second.text and second.text in model.last_request.text


async def test_a_direct_chat_with_more_than_text(alice, bot, model):
    room = await alice.room(bot, encrypted=True)
    fallback = "Alice is requesting to verify your key"
    await room.say(fallback, msgtype="m.key.verification.request", to=bot.user_id)

    await room.ask("Read this", formatted_body='Read <a href="https://a.test/menu">this</a>')
    assert model.last_request.question.endswith('Link "this": https://a.test/menu')

    Image.new("RGB", (8, 8)).save(png := io.BytesIO(), "PNG")
    picture = {"body": "A waving cat", **await room.store_media(png.getvalue(), "image/png")}
    await room.answer_to(await room.send("m.sticker", picture))
    assert len(model.last_request.images) == 1 and "A waving cat" in model.last_request.question

    text, poll = "org.matrix.msc1767.text", "org.matrix.msc3381.poll.start"
    content = {"question": {text: "Lunch?"}, "answers": [{"id": "1", text: "Soup"}]}
    await room.answer_to(await room.send(poll, {poll: content}))
    assert model.last_request.question.endswith("Lunch?\n- Soup")

    gallery = {"msgtype": "dm.filament.gallery", "itemtypes": [{"itemtype": "m.image", **picture}]}
    assert "one at a time" in (await room.ask("", **gallery)).text
    await room.ask("Which is best?", **gallery)
    assert model.last_request.question.endswith("which you cannot see]\nWhich is best?")
    assert sum("one at a time" in m.text for m in await room.messages(bot)) == 2
    assert not any(fallback in request.text for request in model.requests)
