"""Approval, and that a call with side effects runs once."""

import asyncio

import pytest

from cornbot.core.run_types import RunRequest
from cornbot.db import runs
from cornbot.features.approvals import tool_call_queries
from tests.support.waiting import eventually


async def cut(task):
    task.cancel()
    await asyncio.wait([task])


@pytest.mark.parametrize("harness", ["sqlite", "postgres"], indirect=True)
async def test_a_write_waits_through_a_restart_and_runs_once(harness):
    call = {"id": "1", "path": "a", "content": "private"}
    await harness.start()
    write = (await harness.turn()).call("write_file", **call)
    question = await harness.question()
    await cut(write)
    await harness.start()
    write = (await harness.turn()).call("write_file", **call)
    await eventually(lambda: [kind for kind, _ in harness.logged].count("tool.approval") == 2)
    assert [asked.id for asked in await harness.db.read(tool_call_queries.awaiting_approval)] == [
        question.id
    ]
    assert not (harness.root / "a").exists()
    await harness.answer("allow")
    result = await write
    assert (harness.root / "a").read_text() == "private"

    (harness.root / "a").unlink()
    assert await (await harness.turn()).call("write_file", **call) == result
    assert not (harness.root / "a").exists()
    await harness.db.write(lambda tx: tool_call_queries.delete(tx, "!room", ["msg"]))
    assert await harness.db.read(lambda tx: tool_call_queries.get(tx, question.id)) is None


async def test_a_refusal_and_a_timeout_both_deny(harness):
    await harness.start()
    turn = await harness.turn()
    denied = turn.call("write_file", path="a", content="1")
    ignored = turn.call("write_file", path="a", content="2")
    await harness.answer("deny")
    assert "operator denied" in (await denied).text
    await harness.question()
    harness.clock.skipped = 300
    assert "in time" in (await ignored).text
    assert not (harness.root / "a").exists()


async def test_always_covers_one_tool_in_one_session(harness):
    await harness.start()
    turn = await harness.turn()
    writes = [turn.call("write_file", path=name, content="x") for name in "ab"]
    await harness.answer("always")
    assert [result.is_error for result in await asyncio.gather(*writes)] == [False, False]
    for session, tool, arguments in [
        (turn, "edit_file", {"old_text": "x", "new_text": "y"}),
        (await harness.turn("!other"), "write_file", {"content": "y"}),
    ]:
        call = session.call(tool, path="a", **arguments)
        await harness.answer("deny")
        assert (await call).is_error


async def test_an_approval_does_not_pass_to_other_arguments_under_the_same_id(harness):
    await harness.start()
    turn = await harness.turn()
    for path, decision in ("a", "allow"), ("b", "deny"):
        call = turn.call("write_file", id="1", path=path, content="x")
        await harness.answer(decision)
        await call
    assert [path.name for path in harness.root.iterdir()] == ["a"]


async def test_a_cut_command_is_not_run_again_unasked_even_if_allowed(harness, program):
    program("bwrap")
    command = "echo ran >> log; sleep 600"
    await harness.start(allow=["sh*"])
    running = (await harness.turn()).call("shell", id="1", command=command)
    await eventually((harness.root / "log").exists)
    await cut(running)
    again = await harness.turn()
    assert "outcome is unknown" in await again.error("shell", id="1", command=command)
    retried = again.call("shell", id="2", command=command)
    await harness.answer("deny")
    await retried
    assert (harness.root / "log").read_text() == "ran\n"


@pytest.mark.parametrize("harness", ["sqlite", "postgres"], indirect=True)
async def test_a_run_that_waits_for_an_operator_can_be_parked_but_is_not_pruned(harness):
    await harness.start()
    write = (await harness.turn()).call("write_file", path="a", content="x")
    call = await harness.question()

    def waits(tx):
        return any(tool_call_queries.only_awaits_approval(tx, run) for run in runs.active_ids(tx))

    assert not await harness.db.read(waits)
    request = RunRequest("!room", run_id=call.run_id)
    await harness.db.write(lambda tx: runs.claim(tx, request, "msg", 60))
    assert await harness.db.read(waits)
    await harness.answer("allow")
    await write
    assert not await harness.db.read(waits)

    def survives(tx):
        tool_call_queries.prune(tx, tx.now + 1)
        return tool_call_queries.get(tx, call.id) is not None

    assert await harness.db.write(survives)
    await harness.db.write(
        lambda tx: (runs.interrupt(tx, call.run_id), runs.forget(tx, "!room", "msg"))
    )
    assert not await harness.db.write(survives)
