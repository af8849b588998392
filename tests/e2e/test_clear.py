import json
import shutil

from tests.support.model import Gate, Reply
from tests.support.waiting import eventually


async def test_clear_resets_one_thread_files_it_under_the_room_and_holds(room, bot, model):
    trip, taxes = await room.thread("We leave on Friday"), await room.thread("I owe 40")
    await room.ask("My bicycle is green")
    confirmation = await trip.ask("/clear")
    await room.ask("Which colour?")
    assert "bicycle" in model.last_request.text
    [archive] = bot.vault.rglob("*.md")
    assert (confirmation.msgtype, confirmation.text) == (
        "m.notice",
        "Cleared. `!undo` brings it back.",
    )
    assert room.id[1:] in archive.parent.name
    assert "We leave on Friday" in archive.read_text() and "I owe" not in archive.read_text()
    assert "nothing to archive" in (await trip.ask("!new")).text

    async def holds():
        await taxes.ask("How much?")
        assert "I owe 40" in model.last_request.text
        await trip.ask("When do we leave?")
        assert "Friday" not in model.last_request.text

    await bot.restart()
    await holds()
    assert list(bot.vault.rglob("*.md")) == [archive]
    listed = json.loads((await bot.cli("sessions", "--json")).stdout)
    counts = {session["thread_root"]: session["messages"] for session in listed}
    assert (counts[trip.root], counts[taxes.root]) == (2, 4)
    table = (await bot.cli("sessions")).stdout
    assert {"When do we leave?", "I owe 40"} <= {
        row.split("  ")[-1].strip() for row in table.splitlines()
    }
    assert trip.root not in table and listed[0]["room_id"] not in table
    await bot.stop()
    shutil.rmtree(bot.state)
    await bot.start()
    await holds()


async def test_a_clear_that_fails_or_is_undone_loses_nothing(room, bot, model, bob):
    await room.ask("We leave on Friday")
    bot.vault.write_text("a file, where the folder should be")
    assert "Nothing was cleared" in (await room.ask("/clear")).text
    bot.vault.unlink()
    for command in ("/clear", "/clear", "/undo"):
        await room.ask(command)
    await room.ask("Wrong turning")
    assert "Friday" in model.last_request.text
    await room.ask("/undo")

    await bot.stop()
    for each in bot.state.iterdir():
        if each != bot.vault:
            shutil.rmtree(each) if each.is_dir() else each.unlink()
    await bot.start()
    await room.ask("When?")
    assert "Friday" in model.last_request.text and "Wrong" not in model.last_request.text

    await room.invite(bob)
    assert "moderator" in (await bob.sees(room).ask("/clear")).text
    assert "moderator" in (await bob.sees(room).ask("/undo")).text


async def test_a_long_conversation_is_summarised_or_else_trimmed(alice, new_bot, model):
    bot = await new_bot({"models": {"default": {"context_tokens": 2048, "max_output_tokens": 256}}})
    room = await alice.room(bot)
    summary = ""
    model.default = lambda request: summary if "You write the summary" in request.system else "Ok."

    async def talk(thread):
        for n in range(8):
            await thread.ask(f"Fact{n} " + "and so on " * 90)

    await talk(trimmed := await room.thread())
    await bot.logged("trimmed instead")
    await trimmed.ask("Trimmed?")
    said = (await model.request("Trimmed?")).text
    assert "Fact7" in said and "Fact0" not in said and "<summary>" not in said

    summary = Reply(gate := Gate(), "Stale: Fact0.")
    await talk(thread := await room.thread())
    await gate.reached()
    summary = "The gist of it."
    await thread.redact(next(m for m in await thread.messages() if "Fact0" in m.text))
    await thread.ask("After the redaction")
    gate.open()

    async def summarised():
        return '"summarised": true' in (await bot.cli("sessions", "--json")).stdout

    await eventually(summarised)
    await thread.ask("Summarised?")
    request = await model.request("Summarised?")
    assert "The gist of it." in request.dialogue[0][1] and "Fact0" not in request.text
    assert "Fact7" in request.text and "Fact1" not in request.text
    assert not any("Stale" in each.text for each in model.requests)
    await thread.ask("/clear")
    [archive] = bot.vault.rglob("*.md")
    assert all(f"Fact{n}" in archive.read_text() for n in range(1, 8))
