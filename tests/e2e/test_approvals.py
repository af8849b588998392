"""Asking an operator before a tool changes anything."""

import json
import sqlite3
from contextlib import closing

import aiohttp

from cornbot.demo.child_process import free_port
from tests.e2e.test_workspaces import notes, saying
from tests.features.workspaces.harness import until_exists
from tests.support.model import Call, Reply
from tests.support.room import Room
from tests.support.waiting import eventually


def write(path, content="milk"):
    return Reply(Call("write_file", {"path": path, "content": content}))


def asking_about(words):
    return lambda message: "react 👍" in message.text and words in message.text


def stored_calls(bot):
    with closing(sqlite3.connect(bot.state / "cornbot.db")) as db:
        return db.execute("SELECT arguments FROM tool_calls").fetchall()


async def test_a_write_waits_for_an_operator_across_a_crash_in_an_encrypted_room(
    new_bot, alice, bob, new_person, model
):
    bot, eve = await new_bot(notes()), await new_person("eve")
    room = await alice.room(bot, bob, eve, encrypted=True)
    thread, file = await room.thread(), bot.folder / "notes/shopping.md"
    model.script(write("shopping.md"))
    asked = await bob.sees(thread).say("Note milk", mention=bot)
    question = await thread.wait_for(asking_about("shopping.md"))
    assert "+milk" in question.text and question.encrypted and question.msgtype == "m.text"
    assert question.content["m.mentions"] == {"user_ids": [alice.user_id]}
    for stranger in eve, bob:
        await stranger.sees(thread).react(question, "👍")
    await eve.sees(thread).say("yes", reply_to=question)
    await thread.wait_for(saying("Only an operator can decide"))
    assert "Only an operator" in (await bob.sees(thread).ask("yes")).text
    await bob.sees(thread).say("Is anything happening?")
    await thread.wait_for(saying("I am waiting for an operator to approve write_file"))
    await thread.wait_for(lambda message: (bot.user_id, "👍") in message.reactions)
    assert "needs approval" in (await thread.ask("/status")).text

    await bot.kill()
    await bot.start()
    assert "needs approval" in (await thread.ask("/status")).text
    assert not file.exists()
    await thread.react(question, "👍🏽\ufe0f")
    assert "Wrote 4 bytes" in (await thread.answer_to(asked)).text
    assert file.read_text() == "milk"
    await thread.wait_for(saying(f"Allowed by {alice.user_id}"))
    assert len(list(filter(saying("Approval needed"), await thread.messages()))) == 1

    assert stored_calls(bot)
    await bob.sees(thread).redact(asked)
    await eventually(lambda: not stored_calls(bot))


async def test_a_command_cut_by_a_crash_is_not_run_twice(new_bot, alice, model, program):
    program("bwrap")
    bot = await new_bot(notes())
    room, log = await alice.room(bot), bot.folder / "notes/log"
    model.script(Reply(Call("shell", {"command": "echo ran >> log; sleep 600"})))
    asked = await room.say("Run it")
    await room.react(await room.wait_for(asking_about("echo ran >> log; sleep 600")), "👍")
    await eventually(log.exists)
    await bot.kill()
    await bot.start()
    assert "outcome is unknown" in (await room.answer_to(asked)).text
    assert log.read_text() == "ran\n"
    assert [path.name for path in log.parent.iterdir()] == ["log"]


async def test_words_answer_too_and_silence_or_a_stop_denies(new_bot, alice, model):
    bot = await new_bot(notes())
    room, folder = await alice.room(bot), bot.folder / "notes"

    async def answered(path, words, content="milk"):
        model.script(write(path, content))
        asked = await room.say(f"Write {path}")
        await room.wait_for(asking_about(path if content == "milk" else "too long"))
        await room.say(words)
        return (await room.answer_to(asked)).text

    assert "denied" in await answered("no.md", "No.")
    assert await answered("stop.md", "/stop") == "Stopped."
    withdrawn = await room.wait_for(saying("Withdrawn"))
    await room.react(withdrawn, "👍")
    await room.wait_for(saying("no longer open"))
    assert "no longer open" in (await room.ask("yes", reply_to=withdrawn)).text
    model.script(write("halt.md"))
    asked = await room.say("Write halt.md")
    await room.react(await room.wait_for(asking_about("halt.md")), "🛑")
    assert (await room.answer_to(asked)).text == "Stopped."
    assert "Wrote" in await answered("long.md", "yes", "long " * 20_000)
    attached = await room.wait_for(lambda message: message.msgtype == "m.file")
    shown = json.loads(await alice.download(attached.content))
    assert shown["arguments"] == {"path": "long.md", "content": "long " * 20_000}
    assert "Wrote" in await answered("always.md", "Always")
    model.script(write("unasked.md"))
    assert "Wrote" in (await room.ask("Once more")).text

    await room.ask("/clear")
    assert not stored_calls(bot)
    bot.reload({**notes(approval_timeout_s=1), "chat": {"stream": False}})
    await bot.logged("Reloaded")
    model.script(write("late.md"))
    assert "in time" in (await room.ask("And again")).text
    await room.wait_for(saying("no answer in time"))
    assert not (await room.wait_for(saying("✗ write_file late.md"))).edits
    assert {path.name for path in folder.iterdir()} == {"long.md", "always.md", "unasked.md"}


async def test_an_edit_starts_the_answer_over_and_repeats_nothing_unasked(new_bot, alice, model):
    bot = await new_bot(notes(allow=["write_file"]))
    room, file = await alice.room(bot), bot.folder / "notes/a.md"
    change = Call("edit_file", {"path": "a.md", "old_text": "milk", "new_text": "oats"}, id="same")
    model.script(write("a.md"), Reply(change))
    asked = await room.say("Note otas")
    await room.wait_for(asking_about("oats"))

    model.script(write("a.md"), Reply(change))
    await room.edit(asked, "Note oats")
    await room.wait_for(saying("Withdrawn"))
    await room.react(await room.wait_for(asking_about("started once already")), "👎")
    await room.react(await room.wait_for(asking_about("oats")), "👍")
    assert "Replaced 1" in (await room.answer_to(asked)).text
    assert file.read_text() == "oats"
    await room.wait_for(saying("✗ write_file a.md\n✓ edit_file a.md"))


async def test_without_an_operator_in_the_room_one_is_asked_directly(new_bot, alice, bob, model):
    await alice.enable_encryption()
    bot = await new_bot(notes())
    room, direct = await bob.room(bot, encrypted=True), None
    for path in "first.md", "second.md":
        model.script(write(path))
        asked = await room.say("Note milk")
        await room.wait_for(saying("in a direct chat"))
        direct = direct or await alice.join(Room(alice, (await eventually(alice.invitations))[0]))
        question = await direct.wait_for(asking_about(path))
        assert question.encrypted and bob.user_id in question.text
        await direct.say("yes")
        assert "Wrote" in (await room.answer_to(asked)).text
    assert not await alice.invitations()


async def test_a_run_over_http_is_gated_and_approved_across_a_restart(
    new_bot, model, tmp_path, cleanup
):
    address, go = f"127.0.0.1:{free_port()}", tmp_path / "go"
    token = "a-dummy-token-for-this-test"
    bot = await new_bot(
        {**notes(startup=[until_exists(go)]), "http": {"listen": address, "token": token}}
    )
    headers = {"Authorization": f"Bearer {token}"}
    http = await cleanup.enter_async_context(aiohttp.ClientSession(headers=headers))

    async def api(path, body=None, status=200):
        url = f"http://{address}/api/v2{path}"
        async with http.request("GET" if body is None else "POST", url, json=body) as response:
            assert response.status // 100 == 2 if status == 200 else response.status == status
            return await response.json()

    async def waiting():
        return (await api(approvals))["approvals"]

    thread = f"/threads/{(made := await api('/threads', {'workspace': 'notes'}))['id']}"
    model.script(write("a.md"))
    run = await api("/runs", {"thread_id": made["id"], "input": "Note milk"})
    approvals = f"/runs/{run['id']}/approvals"
    assert (await api(thread))["context"]["state"] == "waiting"
    go.touch()
    [call] = await eventually(waiting)
    assert (call["name"], call["arguments"]) == ("write_file", {"path": "a.md", "content": "milk"})
    assert (await api(thread))["context"]["state"] == "ready"

    async def continued():
        listed = await api(approvals)
        return listed["run_id"] != run["id"] and listed

    async def approval_is_logged():
        async with http.get(f"http://{address}/api/v2/runs/{run['id']}/stream") as stream:
            while b"event: tool.approval" not in (line := await stream.content.readline()):
                assert line

    # The call is listed a moment before it is in the run's log.
    await approval_is_logged()
    await bot.kill()
    await bot.start()
    first, run = run["id"], {"id": (await eventually(continued))["run_id"]}
    assert [each["id"] for each in await waiting()] == [call["id"]]
    assert not (bot.folder / "notes/a.md").exists()
    await approval_is_logged()
    await api(f"{approvals}/{call['id']}", {"decision": "maybe"}, 400)
    await api(f"{approvals}/other", {"decision": "allow"}, 404)
    await api(f"{approvals}/{call['id']}", {"decision": "allow"})
    await api(f"{approvals}/{call['id']}", {"decision": "deny"}, 409)
    async with http.get(f"http://{address}/api/v2/runs/{run['id']}/stream") as stream:
        events = await stream.text()
    assert all(f"event: {name}" in events for name in ("tool.approval", "tool.result", "done"))
    async with http.get(f"http://{address}/api/v2/runs/{first}/stream") as stream:
        events = await stream.text()
    assert all(f"event: {name}" in events for name in ("context.ready", "tool.approval", "done"))
    question, answer = (await api(thread))["messages"]
    assert question["text"] == "Note milk" and "Wrote 4 bytes" in answer["text"]
    assert (bot.folder / "notes/a.md").read_text() == "milk"

    (bot.folder / "notes/AGENTS.md").write_text("Be brief.")
    await api(f"{thread}/context/refresh", {})
    await api("/runs/wait", {"thread_id": made["id"], "input": "Hello"})
    assert "Be brief." in model.last_request.system
    plain = f"/threads/{(await api('/threads', {}))['id']}/context/refresh"
    assert (await api(plain, {}, 409))["error"]["code"] == "no_workspace"
