"""Generations, pins and the gate's exits."""

import asyncio

import pytest

from cornbot.core.errors import TurnError
from cornbot.features.workspaces import (
    session_snapshot,
    snapshot_pin_queries,
    workspace_state_queries,
)
from tests.features.workspaces.harness import until_exists
from tests.support.waiting import eventually


async def test_a_turn_waits_for_the_files_that_startup_is_still_making(harness):
    go = harness.folder / "go"
    await harness.start(startup=[until_exists(go), "echo 'Speak like a pirate.' > AGENTS.md"])
    heard = []
    with harness.event_bus.listen(lambda name, fields: heard.append((name, fields["session"]))):
        turn = asyncio.create_task(harness.turn())
        await eventually(lambda: harness.logged)
        assert (await harness.binding()).state == "waiting"
        assert harness.gate.sandbox == "unknown"
        go.touch()
        assert "Speak like a pirate." in (await turn).instructions
        assert harness.gate.sandbox in ("bubblewrap", "off")
        await harness.turn()
    assert [kind for kind, _ in harness.logged] == ["context.waiting", "context.ready"]
    assert heard == [("context_ready", "!room")]
    assert (await harness.binding()).state == "ready"


async def test_a_folder_that_does_not_exist_is_made_and_reports(harness):
    harness.root.rmdir()
    await harness.start()
    assert await (await harness.turn()).text("list_files") == "(the folder is empty)"


async def test_the_wait_ends_after_fifteen_minutes(harness):
    await harness.start(startup=[until_exists(harness.folder / "never")])
    turn = asyncio.create_task(harness.turn())
    await eventually(lambda: harness.logged)
    harness.clock.skipped = 15 * 60
    with pytest.raises(TurnError, match="did not start in 15 minutes"):
        await turn


async def test_a_failed_startup_says_why_without_its_secrets(harness, monkeypatch):
    monkeypatch.setenv("GIT_TOKEN", "hunter2hunter2")
    monkeypatch.setenv("BOT", "the bot's password\n")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-key")
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key")
    said = "fatal: $GIT_TOKEN[$BOT$ANTHROPIC_API_KEY$OPENAI_API_KEY] https://u:p@h/ refused"
    await harness.start(startup=["true", f'echo "{said}"; exit 7'])
    with pytest.raises(TurnError) as failure:
        await harness.turn()
    assert "command 2 of 2 exited with status 7: fatal: ***[] https://***@h/" in str(failure.value)
    assert "!workspace restart" in str(failure.value)


async def test_a_startup_command_that_hangs_is_killed(harness):
    await harness.start(startup=[until_exists(harness.folder / "never")], startup_timeout_s=0.1)
    with pytest.raises(TurnError, match=r"workspaces\.notes\.startup_timeout_s"):
        await harness.turn()


async def test_a_stop_ends_the_wait_and_outlasts_a_restart(harness):
    await harness.start(startup=[until_exists(harness.folder / "never")])
    turn = asyncio.create_task(harness.turn())
    await eventually(lambda: harness.logged)
    await harness.db.write(lambda tx: workspace_state_queries.request_stop(tx, "notes"))
    with pytest.raises(TurnError, match="!workspace start"):
        await turn
    await harness.start()
    with pytest.raises(TurnError, match="is stopped"):
        await harness.turn()


async def test_a_reporter_that_is_too_old_fails_the_turn(harness, monkeypatch):
    monkeypatch.setattr("cornbot.features.workspaces.running_instance.PROTOCOL", 0)
    await harness.start()
    with pytest.raises(TurnError, match="too old"):
        await harness.turn()


@pytest.mark.parametrize("harness", ["sqlite", "postgres"], indirect=True)
async def test_a_pin_holds_through_edits_and_a_stop_but_not_a_start(harness):
    harness.write("AGENTS.md", "first")
    await harness.start()
    await harness.turn()
    harness.write("AGENTS.md", "second")
    await harness.reports(lambda found: found["AGENTS.md"].text == "second")
    assert (await harness.binding()).dirty
    assert await harness.db.read(snapshot_pin_queries.awaiting_notice) == ["!room"]
    assert "first" in (await harness.turn()).instructions
    assert "second" in (await harness.turn("!other")).instructions

    await harness.db.write(lambda tx: workspace_state_queries.request_stop(tx, "notes"))
    await eventually(lambda: harness.host.hosted_workspace("notes").generation is None)
    stopped = await harness.turn()
    assert "first" in stopped.instructions
    assert await stopped.text("read_file", path="AGENTS.md") == "second"
    assert "is stopped" in await stopped.error("write_file", path="a", content="")

    await harness.db.write(lambda tx: workspace_state_queries.request_start(tx, "notes"))
    assert (await harness.binding()).pinned is None
    assert "second" in (await harness.turn()).instructions
    assert await harness.db.read(lambda tx: tx.value("SELECT COUNT(*) FROM snapshots")) == 1


async def test_a_refresh_sees_a_file_saved_a_moment_ago(harness):
    await harness.start()
    await harness.turn()
    harness.write("AGENTS.md", "fresh")
    await session_snapshot.refresh(harness.db, harness.clock, harness.event_bus, "!room", "notes")
    assert "fresh" in (await harness.turn()).instructions


async def test_a_restart_that_changes_nothing_is_no_drift(harness):
    harness.write("AGENTS.md", "the same")
    await harness.start()
    await harness.turn()
    before = await harness.binding()
    await harness.start()
    await harness.turn()
    after = await harness.binding()
    assert (after.status.generation, after.pinned) == (2, before.pinned)
    assert not after.dirty
    assert await harness.db.read(snapshot_pin_queries.awaiting_notice) == []


async def test_a_reload_restarts_only_when_the_way_of_starting_changes(harness):
    await harness.start()
    for changes, generation in ({"allow": ["shell"]}, 1), ({"startup": ["touch made"]}, 2):
        harness.live.current = harness.settings(**changes)
        await harness.host.reconcile()
        await harness.turn()
        assert (await harness.binding()).status.generation == generation
    assert (harness.root / "made").exists()

    earlier = await harness.turn()
    harness.live.current = harness.live.current.model_copy(update={"workspaces": {}})
    await harness.host.reconcile()
    await eventually(lambda: harness.host.hosted_workspace("notes").generation is None)
    assert "no longer configured" in await earlier.error("read_file", path="made")
