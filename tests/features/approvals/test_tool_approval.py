"""Approval, and that a call with side effects runs once."""

import asyncio

import pytest

from cornbot.core.run import RunRequest
from cornbot.db import runs
from cornbot.features.approvals import call_queries
from tests.support.waiting import eventually


async def cut(task):
    task.cancel()
    await asyncio.wait([task])


@pytest.mark.parametrize("rig", ["sqlite", "postgres"], indirect=True)
async def test_a_write_waits_through_a_restart_and_runs_once(rig):
    call = {"id": "1", "path": "a", "content": "private"}
    await rig.start()
    write = (await rig.turn()).call("write_file", **call)
    question = await rig.question()
    await cut(write)
    await rig.start()
    write = (await rig.turn()).call("write_file", **call)
    await eventually(lambda: [kind for kind, _ in rig.logged].count("tool.approval") == 2)
    assert [asked.id for asked in await rig.db.read(call_queries.awaiting_approval)] == [
        question.id
    ]
    assert not (rig.root / "a").exists()
    await rig.answer("allow")
    result = await write
    assert (rig.root / "a").read_text() == "private"

    (rig.root / "a").unlink()
    assert await (await rig.turn()).call("write_file", **call) == result
    assert not (rig.root / "a").exists()
    await rig.db.write(lambda tx: call_queries.delete(tx, "!room", ["msg"]))
    assert await rig.db.read(lambda tx: call_queries.get(tx, question.id)) is None


async def test_a_refusal_and_a_timeout_both_deny(rig):
    await rig.start()
    turn = await rig.turn()
    denied = turn.call("write_file", path="a", content="1")
    ignored = turn.call("write_file", path="a", content="2")
    await rig.answer("deny")
    assert "operator denied" in (await denied).text
    await rig.question()
    rig.clock.skipped = 300
    assert "in time" in (await ignored).text
    assert not (rig.root / "a").exists()


async def test_always_covers_one_tool_in_one_session(rig):
    await rig.start()
    turn = await rig.turn()
    writes = [turn.call("write_file", path=name, content="x") for name in "ab"]
    await rig.answer("always")
    assert [result.is_error for result in await asyncio.gather(*writes)] == [False, False]
    for session, tool, arguments in [
        (turn, "edit_file", {"old_text": "x", "new_text": "y"}),
        (await rig.turn("!other"), "write_file", {"content": "y"}),
    ]:
        call = session.call(tool, path="a", **arguments)
        await rig.answer("deny")
        assert (await call).is_error


async def test_an_approval_does_not_pass_to_other_arguments_under_the_same_id(rig):
    await rig.start()
    turn = await rig.turn()
    for path, decision in ("a", "allow"), ("b", "deny"):
        call = turn.call("write_file", id="1", path=path, content="x")
        await rig.answer(decision)
        await call
    assert [path.name for path in rig.root.iterdir()] == ["a"]


async def test_a_cut_command_is_not_run_again_unasked_even_if_allowed(rig, program):
    program("bwrap")
    command = "echo ran >> log; sleep 600"
    await rig.start(allow=["sh*"])
    running = (await rig.turn()).call("shell", id="1", command=command)
    await eventually((rig.root / "log").exists)
    await cut(running)
    again = await rig.turn()
    assert "outcome is unknown" in await again.error("shell", id="1", command=command)
    retried = again.call("shell", id="2", command=command)
    await rig.answer("deny")
    await retried
    assert (rig.root / "log").read_text() == "ran\n"


@pytest.mark.parametrize("rig", ["sqlite", "postgres"], indirect=True)
async def test_a_run_that_waits_for_an_operator_can_be_parked_but_is_not_pruned(rig):
    await rig.start()
    write = (await rig.turn()).call("write_file", path="a", content="x")
    call = await rig.question()

    def waits(tx):
        return any(call_queries.only_awaits_approval(tx, run) for run in runs.active_ids(tx))

    assert not await rig.db.read(waits)
    request = RunRequest("!room", run_id=call.run_id)
    await rig.db.write(lambda tx: runs.claim(tx, request, "msg", 60))
    assert await rig.db.read(waits)
    await rig.answer("allow")
    await write
    assert not await rig.db.read(waits)

    def survives(tx):
        call_queries.prune(tx, tx.now + 1)
        return call_queries.get(tx, call.id) is not None

    assert await rig.db.write(survives)
    await rig.db.write(
        lambda tx: (runs.interrupt(tx, call.run_id), runs.forget(tx, "!room", "msg"))
    )
    assert not await rig.db.write(survives)
