from tests.support.lifecycle import (
    FOLD,
    answer_topics,
    archive_excerpts,
    entries,
    file_segment,
    make_homes,
)
from tests.support.model import Call, Reply
from tests.support.state_files import files_holding
from tests.support.waiting import eventually


async def test_the_model_recalls_until_a_redaction_leaves_the_words_in_no_file(room, bot, model):
    answer_topics(model)
    await make_homes(bot, room)
    segment = await file_segment(room, "Locker code qzxjwvk")
    secret = next(m for m in await room.messages() if "qzxjwvk" in m.text)
    await segment.ask("Carry on")
    assert "qzxjwvk" in archive_excerpts(model.last_request)[0]
    model.script(Reply(Call("recall", {"query": "locker"})), "Found it.")
    await (thread := await room.thread()).ask("What was my code?")
    assert "qzxjwvk" in model.last_request.results[0].text

    def holders():
        return [path.name for path in files_holding(bot, "zxjwvk")]

    assert "search.db" in holders()
    await room.redact(secret)

    async def gone():
        assert "qzxjwvk" not in str(await segment.request("GET", "state"))
        assert (await segment.state("m.room.name") or {}).get("name")
        assert holders() == []
        return True

    await eventually(gone)
    await room.ask("/undo")
    for conversation in (room, segment, thread):
        await conversation.ask("And now?")
        assert "qzxjwvk" not in model.last_request.text
    assert holders() == []


async def test_a_room_kept_local_stays_local_when_it_is_folded(alice, bot, model):
    home, other = await alice.room(bot), await alice.room(bot)
    local = model.table("ollama", name="local", rooms=[home.id])
    models = {"default": {"rooms": [other.id]}, "local": local}
    bot.configure({"models": models})
    answer_topics(model)
    await make_homes(bot, home)
    segment = await file_segment(home, "My diagnosis")
    await segment.ask("Carry on")
    assert "diagnosis" in model.last_request.text
    assert "1 folded" in (await bot.cli("fold")).stdout
    model.script(Reply(Call("recall", {"query": "diagnosis"})), "Nothing.")
    await other.ask("Look it up")
    assert "No archive" in model.last_request.results[0].text
    assert {r.model for r in model.requests if "My diagnosis" in r.text} == {"local"}


async def test_an_upgraded_room_keeps_its_sessions_settings_and_folds(alice, room, bot, model):
    answer_topics(model)
    bot.configure({"rooms": {room.id: {"system_prompt": "Talk like a pirate."}}})
    await make_homes(bot, room)
    await file_segment(room, "Sourdough starter")
    [archive] = bot.vault.rglob("*.md")
    folded = await room.thread()
    path = str(archive.relative_to(bot.vault))
    await room.set_state(FOLD, {"segment": "!s:localhost", "vault": path}, folded.root)
    await room.ask("We leave on Friday")
    await room.thread("I owe 40")
    await room.set_power(bot, 50)
    await room.set_state("m.room.join_rules", {"join_rule": "public"})

    upgraded = await room.request("POST", "upgrade", body={"new_version": "12"})
    new = await alice.join(upgraded["replacement_room"])
    await new.wait_for_member(bot)
    await new.ask("When?")
    request = model.last_request
    assert "Friday" in request.text and "pirate" in request.system and "owe" not in request.text
    taxes = new.thread_from(await new.wait_for(lambda m: "carries on here" in m.text))
    [root] = await eventually(lambda: entries(new))
    await new.thread_from(root).ask("Where were we?")
    assert "Sourdough" in archive_excerpts(model.last_request)[0]
    await taxes.ask("How much?")
    assert "I owe 40" in model.last_request.text
    assert "Sourdough" in (await new.ask("/recall starter")).text
    assert "invite you to a new room" in (await new.ask("/clear")).text
