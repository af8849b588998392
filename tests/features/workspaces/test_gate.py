"""Generations, pins and the gate's exits."""

import asyncio

import pytest

from cornbot.core.errors import TurnError
from cornbot.features.workspaces import binding_queries, binding_status, queries
from tests.features.workspaces.rig import until_exists
from tests.support.waiting import eventually


async def test_a_turn_waits_for_the_files_that_startup_is_still_making(rig):
    go = rig.folder / "go"
    await rig.start(startup=[until_exists(go), "echo 'Speak like a pirate.' > AGENTS.md"])
    heard = []
    with rig.event_bus.listen(lambda name, fields: heard.append((name, fields["session"]))):
        turn = asyncio.create_task(rig.turn())
        await eventually(lambda: rig.logged)
        assert (await rig.binding()).state == "waiting"
        assert rig.gate.sandbox == "unknown"
        go.touch()
        assert "Speak like a pirate." in (await turn).instructions
        assert rig.gate.sandbox in ("bubblewrap", "off")
        await rig.turn()
    assert [kind for kind, _ in rig.logged] == ["context.waiting", "context.ready"]
    assert heard == [("context_ready", "!room")]
    assert (await rig.binding()).state == "ready"


async def test_a_folder_that_does_not_exist_is_made_and_reports(rig):
    rig.root.rmdir()
    await rig.start()
    assert await (await rig.turn()).text("list_files") == "(the folder is empty)"


async def test_the_wait_ends_after_fifteen_minutes(rig):
    await rig.start(startup=[until_exists(rig.folder / "never")])
    turn = asyncio.create_task(rig.turn())
    await eventually(lambda: rig.logged)
    rig.clock.skipped = 15 * 60
    with pytest.raises(TurnError, match="did not start in 15 minutes"):
        await turn


async def test_a_failed_startup_says_why_without_its_secrets(rig, monkeypatch):
    monkeypatch.setenv("GIT_TOKEN", "hunter2hunter2")
    monkeypatch.setenv("BOT", "the bot's password\n")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-key")
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key")
    said = "fatal: $GIT_TOKEN[$BOT$ANTHROPIC_API_KEY$OPENAI_API_KEY] https://u:p@h/ refused"
    await rig.start(startup=["true", f'echo "{said}"; exit 7'])
    with pytest.raises(TurnError) as failure:
        await rig.turn()
    assert "command 2 of 2 exited with status 7: fatal: ***[] https://***@h/" in str(failure.value)
    assert "!workspace restart" in str(failure.value)


async def test_a_startup_command_that_hangs_is_killed(rig):
    await rig.start(startup=[until_exists(rig.folder / "never")], startup_timeout_s=0.1)
    with pytest.raises(TurnError, match=r"workspaces\.notes\.startup_timeout_s"):
        await rig.turn()


async def test_a_stop_ends_the_wait_and_outlasts_a_restart(rig):
    await rig.start(startup=[until_exists(rig.folder / "never")])
    turn = asyncio.create_task(rig.turn())
    await eventually(lambda: rig.logged)
    await rig.db.write(lambda tx: queries.request_stop(tx, "notes"))
    with pytest.raises(TurnError, match="!workspace start"):
        await turn
    await rig.start()
    with pytest.raises(TurnError, match="is stopped"):
        await rig.turn()


async def test_a_reporter_that_is_too_old_fails_the_turn(rig, monkeypatch):
    monkeypatch.setattr("cornbot.features.workspaces.generation.PROTOCOL", 0)
    await rig.start()
    with pytest.raises(TurnError, match="too old"):
        await rig.turn()


@pytest.mark.parametrize("rig", ["sqlite", "postgres"], indirect=True)
async def test_a_pin_holds_through_edits_and_a_stop_but_not_a_start(rig):
    rig.write("AGENTS.md", "first")
    await rig.start()
    await rig.turn()
    rig.write("AGENTS.md", "second")
    await rig.reports(lambda found: found["AGENTS.md"].text == "second")
    assert (await rig.binding()).dirty
    assert await rig.db.read(binding_queries.awaiting_notice) == ["!room"]
    assert "first" in (await rig.turn()).instructions
    assert "second" in (await rig.turn("!other")).instructions

    await rig.db.write(lambda tx: queries.request_stop(tx, "notes"))
    await eventually(lambda: rig.host.hosted_workspace("notes").generation is None)
    stopped = await rig.turn()
    assert "first" in stopped.instructions
    assert await stopped.text("read_file", path="AGENTS.md") == "second"
    assert "is stopped" in await stopped.error("write_file", path="a", content="")

    await rig.db.write(lambda tx: queries.request_start(tx, "notes"))
    assert (await rig.binding()).pinned is None
    assert "second" in (await rig.turn()).instructions
    assert await rig.db.read(lambda tx: tx.value("SELECT COUNT(*) FROM snapshots")) == 1


async def test_a_refresh_sees_a_file_saved_a_moment_ago(rig):
    await rig.start()
    await rig.turn()
    rig.write("AGENTS.md", "fresh")
    await binding_status.refresh(rig.db, rig.clock, rig.event_bus, "!room", "notes")
    assert "fresh" in (await rig.turn()).instructions


async def test_a_restart_that_changes_nothing_is_no_drift(rig):
    rig.write("AGENTS.md", "the same")
    await rig.start()
    await rig.turn()
    before = await rig.binding()
    await rig.start()
    await rig.turn()
    after = await rig.binding()
    assert (after.status.generation, after.pinned) == (2, before.pinned)
    assert not after.dirty
    assert await rig.db.read(binding_queries.awaiting_notice) == []


async def test_a_reload_restarts_only_when_the_way_of_starting_changes(rig):
    await rig.start()
    for changes, generation in ({"allow": ["shell"]}, 1), ({"startup": ["touch made"]}, 2):
        rig.live.current = rig.settings(**changes)
        await rig.host.reconcile()
        await rig.turn()
        assert (await rig.binding()).status.generation == generation
    assert (rig.root / "made").exists()

    earlier = await rig.turn()
    rig.live.current = rig.live.current.model_copy(update={"workspaces": {}})
    await rig.host.reconcile()
    await eventually(lambda: rig.host.hosted_workspace("notes").generation is None)
    assert "no longer configured" in await earlier.error("read_file", path="made")
