"""Notes, prompts and the bot's manners in a room."""

from tests.media.samples import picture
from tests.support.model import Gate, Reply
from tests.support.person import Person
from tests.support.state_files import files_holding
from tests.support.waiting import eventually


async def test_notes_are_used_only_where_their_owner_is_alone(alice, bob, bot, model):
    room, shared = await alice.room(bot, encrypted=True), await alice.room(bot, bob)
    secret = await room.say("/remember I am allergic to quince7")
    await room.ask("!remember I live in Oslo")
    await room.ask("/remember I have a cat")
    assert "3. I have a cat" in (await room.ask("/remember")).text
    assert not model.requests

    await (await room.thread()).ask("Hello")
    assert all(word in model.last_request.system for word in ("quince7", "Oslo", "cat"))
    await shared.ask("Hello", mention=bot)
    assert "quince7" not in model.last_request.text
    assert "quince7" not in (await shared.ask("/remember")).text
    await (await bob.room(bot)).ask("Hello")
    assert "quince7" not in model.last_request.text

    assert "from 1 to 3" in (await room.ask("/forget 9")).text
    await room.ask("/forget 2")
    await room.ask("/forget")
    await room.ask("Hello")
    assert model.last_request.system.endswith("them:\n- I am allergic to quince7")

    await room.redact(secret)
    await room.ask("Hello")
    assert "quince7" not in model.last_request.text
    await eventually(lambda: not files_holding(bot, "quince7"))


async def test_prompts_and_models_come_from_the_thread_the_room_or_the_file(
    alice, bob, new_bot, model
):
    room = await alice.room(bob)
    bot = await new_bot(
        {
            "models": {"poet": model.table("openai")},
            "rooms": {room.id: {"model": "poet", "system_prompt": "Rhyme.", "auto_thread": True}},
        }
    )
    await room.invite(bot)
    asked = await room.say("A poem, please", mention=bot)
    assert (await room.answer_to(asked)).thread == asked
    assert (model.last_request.provider, model.last_request.instructions) == ("openai", "Rhyme.")
    thread = room.thread_from(asked)

    async def prompt_in(place):
        await place.ask("Hello", mention=bot)
        return model.last_request.instructions

    assert "moderator" in (await bob.sees(room).ask("/system Be rude.")).text
    await room.ask("/system Be brief.")
    assert await prompt_in(thread) == "Be brief."
    assert "A poem, please" in model.last_request.text
    own = await thread.say("/system Speak like a walrus4.")
    assert "walrus4" in (await thread.ask("/system")).text
    assert [await prompt_in(thread), await prompt_in(room)] == [
        "Speak like a walrus4.",
        "Be brief.",
    ]

    await thread.redact(own)
    assert await prompt_in(thread) == "Be brief."
    await eventually(lambda: not files_holding(bot, "walrus4"))
    await room.ask("/system reset")
    assert await prompt_in(thread) == "Rhyme."
    await thread.ask("/model default")
    assert "**poet**, which it inherits" in (await thread.ask("/model reset")).text

    photo = await room.upload(picture(), "cat.png", "image/png")
    for how, pictures in ({}, 1), ({}, 0), ({"reply_to": photo}, 1):
        asked = await room.say("What is this?", mention=bot, **how)
        assert (await room.answer_to(asked)).thread == asked
        assert len(model.last_request.images) == pictures

    await bot.stop()
    for name in ("one", "two"):
        await room.upload(picture(), f"{name}.png", "image/png")
        await room.say(f"What is number {name}?", mention=bot)
    await bot.start()
    for name in ("one", "two"):
        request = await model.request(f"number {name}")
        assert len(request.images) == 1 and f"{name}.png" in request.text


async def test_listen_and_stream_change_the_room_s_manners(alice, bob, bot, model):
    room = await alice.room(bot, bob)
    assert "moderator" in (await bob.sees(room).ask("/listen all")).text
    assert "auto" in (await room.ask("/listen sometimes")).text
    await room.ask("/listen all")
    assert "Anyone?" in (await bob.sees(room).ask("Anyone?")).text

    private = await alice.room(bot)
    await private.ask("/listen mentions")
    aside = await private.say("A note to myself")
    await private.ask("What did I note?", mention=bot)
    assert "A note to myself" in model.last_request.text and not await private.answers_to(aside)

    await room.ask("/stream off")
    model.script(Reply("First sentence. ", quiet := Gate(), "Second."))
    whole = await room.say("Tell me")
    await quiet.reached()
    # Once a later answer has been drafted elsewhere, this one would have been too.
    model.script(Reply("First sentence. ", loud := Gate(), "Second."))
    streamed = await private.say("Tell me", mention=bot)
    await private.wait_for(lambda m: m.text == "First sentence.")
    quiet.open()
    loud.open()
    assert (await private.answer_to(streamed)).edits
    answer = await room.answer_to(whole)
    assert answer.text == "First sentence. Second." and not answer.edits


async def test_retry_the_stop_reaction_quotes_and_formatting(alice, bot, model):
    thread = await (await alice.room(bot, encrypted=True)).thread()
    model.script("Heads.", "Tails.")
    first = await thread.say("Toss a coin")
    await thread.answer_to(first)
    assert (await thread.ask("/retry")).text == "Tails."
    assert model.last_request.question == "Toss a coin" and "Heads" not in model.last_request.text

    model.script(Reply("Once upon a time. ", Gate(), "The end."))
    asked = await thread.say("Tell a story")
    await thread.react(await thread.wait_for(lambda m: "Once upon" in m.text), "🛑")
    await thread.wait_for(lambda m: m.answers(asked) and m.text == "Stopped.")
    await eventually(lambda: model.last_request.disconnected)

    model.script(Reply(gate := Gate(), "Spared."), Reply(retried := Gate(), "Too late."))
    running = await thread.say("Take your time")
    await gate.reached()
    waiting = await thread.say("Never mind this")
    for target in (waiting, asked, await thread.answer_to(first)):
        await thread.react(target, "🛑")
    assert "Now: answering\n" in (await thread.ask("/status")).text + "\n"
    gate.open()
    assert (await thread.answer_to(running)).text == "Spared."
    retry = await thread.say("/retry")
    await retried.reached()
    await thread.react(running, "🛑")
    assert (await thread.answer_to(retry)).text == "Stopped."
    assert not await thread.answers_to(waiting)

    wide = f"|c|d|\n|-|-|\n|3|{'wide ' * 9}|"
    model.script(f"|a|b|\n|-|-|\n|1|2|\n\n```py\nx\n```\n$y$ ||z|| @room\n1. e\n   - f\n\n{wide}")
    answer = await thread.ask("Why did I ask this?", reply_to=first)
    assert "> Toss a coin" in model.last_request.question
    for part in ("a  b", 'class="language-py"', 'data-mx-maths="y"', "data-mx-spoiler"):
        assert part in answer.html
    assert "<li>e<ul><li>f" in answer.html and "<li>d: wide" in answer.html
    assert "@room" not in answer.text and answer.text.startswith("|a|b|")


async def test_the_bot_greets_once_and_leaves_when_everyone_has(
    alice, bob, new_bot, synapse, cleanup
):
    bot = await new_bot()
    old = await alice.room(bot)
    await old.ask("Hello")
    bot.reload({"chat": {"greeting": True}})
    await bot.logged("Reloaded")
    own = Person(synapse.url, bot.account)
    cleanup.push_async_callback(own.close)
    renamed = {"membership": "join", "displayname": "Maize"}
    await own.sees(old).set_state("m.room.member", renamed, key=bot.user_id)
    await old.ask("Hello again")
    assert not any("Hello, I am" in m.text for m in await old.messages(bot))
    await old.leave()
    await bot.logged(f"Left {old.id}")

    private, shared = await alice.room(bot, encrypted=True), await alice.room(bob, bot)
    hello = await private.wait_for(lambda m: m.sender == bot.user_id)
    assert hello.msgtype == "m.notice" and "every message" in hello.text and "!help" in hello.text
    assert "mention me" in (await shared.wait_for(lambda m: m.sender == bot.user_id)).text

    await shared.leave()
    await private.leave()
    await bot.logged(f"Left {private.id}")
    await bot.restart()
    await bob.sees(shared).ask("Still here?")
    assert sum("Hello, I am" in m.text for m in await bob.sees(shared).messages(bot)) == 1
    await bot.stop()
    await bob.sees(shared).leave()
    await bot.start()
    await bot.logged(f"Left {shared.id}")
    assert (await own.request("GET", "joined_rooms"))["joined_rooms"] == []


async def test_a_listed_room_lets_its_members_chat_there_alone(alice, new_person, new_bot, model):
    eve = await new_person("eve")
    family, other = await alice.room(eve), await alice.room(eve)
    bot = await new_bot({"access": {"rooms": [family.id]}})
    await family.invite(bot)
    await other.invite(bot)
    assert "Hi" in (await eve.sees(family).ask("Hi", mention=bot)).text
    ignored = await eve.sees(other).say("Let me in", mention=bot)
    await other.ask("Who is there?", mention=bot)
    assert "Let me in" not in model.last_request.text and not await other.answers_to(ignored)


async def test_a_room_named_by_alias_keeps_its_settings_while_a_proxy_refuses(
    proxy, alice, new_bot, model
):
    name = alice.user_id[1:].partition(":")[0]
    room = await alice.room(room_alias_name=name)
    alias = f"#{name}:localhost"
    bot = await new_bot({"access": {"rooms": [alias]}, "rooms": {alias: {"system_prompt": "Arr"}}})
    await room.invite(bot)
    refusal = proxy.inject("GET .*/directory/room/", status=404, body={"from": "a proxy"})
    await bot.restart()

    await room.ask("Hello")
    assert refusal.hits == 1 and model.last_request.instructions == "Arr"
