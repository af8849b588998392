"""Workspaces as people meet them: the gate, drift and the commands."""

import asyncio
import io
import shlex

from PIL import Image

from cornbot.config.loading import load_settings
from cornbot.daemon.gateway import Gateway
from tests.features.workspaces.harness import SUMS, TIME, mcp_json, until_exists
from tests.support.clock import SkippingClock
from tests.support.model import Call, Fail, Reply, echo
from tests.support.waiting import eventually


def notes(**settings):
    return {"workspaces": {"notes": {"path": "notes", "rooms": ["*"], **settings}}}


def saying(words):
    return lambda message: message.msgtype == "m.notice" and words in message.text


async def test_a_question_waits_for_a_slow_start_while_other_rooms_are_answered(
    new_bot, alice, bob, model, tmp_path
):
    bot, go = await new_bot(), tmp_path / "go"
    room, other = await alice.room(bot), await bob.room(bot)
    assert "no workspace" in (await room.ask("/context")).text
    startup = [
        until_exists(go),
        "echo 'Speak like a pirate.' > AGENTS.md",
        f"echo {shlex.quote(mcp_json(time=TIME))} > .mcp.json",
    ]
    bot.reload(notes(rooms=[room.id], startup=startup, allow=["time__*"], connect_timeout_s=90))
    await bot.logged("'notes' is starting")

    impatient, patient = await room.thread(), await room.thread()
    stopped, asked = await impatient.say("Never mind"), await patient.say("Noon in Tokyo?")
    await impatient.wait_for(saying("Waiting for the workspace"))
    await patient.wait_for(saying("Waiting for the workspace"))
    assert "notes is starting" in (await patient.ask("/status")).text
    await impatient.say("/stop")
    assert (await impatient.answer_to(stopped)).text == "Stopped."
    assert (await other.ask("Hello")).text == "You said: Hello"
    assert len(model.requests) == 1 and "read_file" not in model.last_request.tools

    times = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    model.script(Reply(Call("time__convert_time", times)))
    go.touch()
    answer = await patient.answer_to(asked)
    assert "21:00" in answer.text and not answer.edits
    first = model.requests[1]
    assert "Speak like a pirate." in first.system and "time__convert_time" in first.tools
    await patient.wait_for(saying("notes is ready"))
    await patient.wait_for(saying("✓ time__convert_time"))
    assert "notes is ready" in (await patient.ask("/status")).text

    go.unlink()
    assert "notes is starting" in (await room.ask("/workspace restart")).text
    asked = await patient.say("Still there?")
    await patient.wait_for(saying("Waiting for the workspace"))
    await room.ask("/workspace stop")
    assert "!workspace start" in (await patient.answer_to(asked)).text
    bot.reload(notes(startup=["echo 'fatal: no such repository'; exit 128"]))
    await bot.logged("Reloaded")
    await room.ask("/workspace start")
    assert "no such repository" in (await patient.ask("And now?")).text
    assert "Only an operator" in (await other.ask("/workspace stop")).text


async def test_a_wait_ends_at_its_ceiling_and_an_old_reporter_fails_at_once(
    new_bot, alice, bob, model, tmp_path, monkeypatch, cleanup
):
    bot, clock = await new_bot(start=False), SkippingClock()
    daemon = Gateway(load_settings(bot.config_file), clock)
    life = asyncio.create_task(daemon.run())
    cleanup.push_async_callback(lambda: life)
    cleanup.callback(daemon.stop)
    await eventually(lambda: daemon.ready.is_set() or life.done())
    room, other = await alice.room(bot), await bob.room(bot)
    bot.configure(notes(rooms=[room.id], startup=[until_exists(tmp_path / "never")]))
    bot.configure(notes(rooms=[room.id], startup_timeout_s=3600))
    await daemon.reload(load_settings(bot.config_file))

    thread = await room.thread()
    asked = await thread.say("Anyone there?")
    await thread.wait_for(saying("Waiting for the workspace"))
    assert (await other.ask("Hello")).text == "You said: Hello"
    clock.skipped = 12 * 60
    assert (await other.ask("Still here")).text == "You said: Still here"
    assert not await thread.answers_to(asked)
    clock.skipped = 15 * 60
    failure = await thread.answer_to(asked)
    assert failure.msgtype == "m.notice" and "in 15 minutes" in failure.text
    await thread.wait_for(saying("No longer waiting"))

    monkeypatch.setattr("cornbot.features.workspaces.running_instance.PROTOCOL", 0)
    await room.ask("/workspace restart")
    refusal = await thread.ask("And now?")
    assert "too old" in refusal.text and "Upgrade" in refusal.text
    assert "failed to start" in (await thread.ask("/status")).text
    assert (await other.ask("Bye")).text == "You said: Bye"
    assert len(model.requests) == 3


async def test_a_late_server_is_announced_once_and_a_refresh_brings_its_tools(
    new_bot, alice, model, tmp_path
):
    bot, go = await new_bot(notes(connect_timeout_s=0.5), start=False), tmp_path / "go"
    server = shlex.join([SUMS["command"], *SUMS["args"]])
    late = {"command": "sh", "args": ["-c", f"{until_exists(go)}; exec {server}"]}
    (bot.folder / "notes").mkdir()
    (bot.folder / "notes/.mcp.json").write_text(mcp_json(sums=late))
    room = await alice.room(await bot.start())
    await room.ask("One")
    assert "server sums failed: it did not connect" in (await room.ask("/context")).text

    go.touch()
    assert "server sums now works" in (await room.wait_for(saying("has changed"))).text
    await room.ask("Two")
    assert "sums__add" not in model.last_request.tools
    assert "newer version" in (await room.ask("/status")).text
    assert "sums__add" in (await room.ask("/context refresh")).text
    await room.ask("Three")
    assert "sums__add" in model.last_request.tools

    refusal = Fail(400, "Invalid schema for function 'sums__add': no.")
    model.default = lambda request: refusal if "sums__add" in request.tools else "Without it"
    assert (await room.ask("Add these")).text == "Without it"
    assert "Left out for this model: sums__add" in (await room.ask("!context")).text
    model.default = echo

    await bot.restart(notes(connect_timeout_s=90))
    await room.ask("Four")
    await room.ask("/workspace stop")
    model.script(Reply(Call("sums__add", {"a": 1, "b": 2})))
    assert "is stopped" in (await room.ask("Five")).text
    assert len(list(filter(saying("has changed"), await room.messages()))) == 1


async def test_every_provider_uses_the_tools_in_one_conversation(new_bot, alice, model):
    models = {name: model.table(name) for name in ("anthropic", "openai")}
    bot = await new_bot({**notes(), "models": models})
    picture = io.BytesIO()
    Image.new("RGB", (3, 2)).save(picture, "PNG")
    room = await alice.room(bot, encrypted=True)
    thread = await room.thread("Hello")
    (bot.folder / "notes/plan.md").write_text("Leave on Friday")
    (bot.folder / "notes/map.png").write_bytes(picture.getvalue())

    for label in ("anthropic", "openai", "default"):
        await thread.ask(f"/model {label}")
        calls = [Call("read_file", {"path": path}) for path in ("plan.md", "../config.toml")]
        model.script(Reply(*calls, Call("no_such_tool")))
        await thread.ask("What is the plan?")
        plan, outside, unknown = (result.text for result in model.last_request.results)
        assert plan == "Leave on Friday"
        assert "outside the workspace" in outside and "no tool" in unknown
    assert not model.rejections

    model.script(Reply(Call("post_file", {"path": "map.png"})))
    assert "Posted map.png" in (await thread.ask("Show me the map")).text
    posted = await thread.wait_for(lambda message: message.msgtype == "m.image")
    assert "file" in posted.content and posted.content["info"]["w"] == 3
    assert await alice.download(posted.content) == picture.getvalue()
    await thread.wait_for(saying("✓ post_file map.png"))
    trails = [
        message.text for message in await thread.messages(bot) if "✓ read_file" in message.text
    ]
    assert trails == ["✓ read_file plan.md\n✗ read_file ../config.toml\n✗ no_such_tool"] * 3
