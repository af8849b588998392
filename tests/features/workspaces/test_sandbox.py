"""The shell, under the real bubblewrap. Everything that it reaches for is the test's own."""

import asyncio

import pytest

from cornbot.features.workspaces import workspace_state_queries
from cornbot.features.workspaces.sandbox import sandbox_problem
from tests.features.workspaces.harness import mcp_json
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def bubblewrap(program):
    program("bwrap")


async def shell(harness, **settings):
    await harness.start(allow=["shell"], **settings)
    return await harness.turn()


async def test_a_command_works_in_the_workspace_and_leaves_nothing_else_there(harness):
    turn = await shell(harness)
    assert await turn.text("shell", command="echo hi | tee greeting") == "hi\n"
    assert await turn.error("shell", command="echo oh >&2; exit 3") == "oh\n\n[exit status 3]"
    assert [path.name for path in harness.root.iterdir()] == ["greeting"]
    flood = await turn.text("shell", command="seq 500000")
    assert len(flood) < 2**16
    assert flood.startswith("1\n") and "bytes cut" in flood and flood.endswith("500000\n")


@pytest.mark.parametrize("inside", [False, True])
async def test_the_bots_configuration_state_and_environment_are_out_of_reach(
    harness, monkeypatch, inside
):
    home = harness.root / "bot" if inside else harness.folder / "bot"
    harness.config_file, state = home / "config.toml", home / "state"
    state.mkdir(parents=True)
    for path in harness.config_file, state / "keys":
        path.write_text("SECRET")
    monkeypatch.setenv("CORNBOT_TEST_KEY", "SECRET")
    harness.write("public", "PUBLIC")
    turn = await shell(harness, state=state)
    command = f"cat public {harness.config_file} {state}/keys; env; echo x > {harness.config_file}"
    seen = await turn.error("shell", command=command)
    assert "PUBLIC" in seen and "SECRET" not in seen
    await turn.error("read_file", path=str(harness.config_file))
    assert await turn.text("search_files", query="SECRET") == "No line contains that."
    assert harness.config_file.read_text() == "SECRET"


@pytest.mark.parametrize("network", [False, True])
async def test_a_loopback_server_is_reached_only_with_network_on(harness, network):
    def greet(reader, writer):
        writer.write(b"hello")
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        turn = await shell(harness, network=network)
        result = await turn.call("shell", command=f"cat < /dev/tcp/127.0.0.1/{port}")
    assert (result.text == "hello") is network


async def test_the_shell_cannot_plant_what_would_run_outside(harness):
    harness.write(".git/config", "kept")
    harness.write("a/tools/setup.sh", "true")
    turn = await shell(harness, startup=["sh a/tools/setup.sh"])
    for command in (
        "echo '{}' > .mcp.json",
        "rmdir .mcp.json",
        "echo x > .git/config",
        "mv .git old",
        "echo x > a/tools/setup.sh",
        "mv a b",
    ):
        await turn.error("shell", command=command)
    assert sorted(path.name for path in harness.root.iterdir()) == [".git", "a"]

    harness.write(".mcp.json", mcp_json())
    await harness.reports(lambda found: ".mcp.json" in found)
    for command in "echo x > .mcp.json", "rm .mcp.json", "touch x; mv x .mcp.json":
        await turn.error("shell", command=command)
    assert (harness.root / ".mcp.json").read_text() == mcp_json()


async def test_one_command_ending_does_not_unguard_another(harness):
    turn = await shell(harness)
    command = "touch began; until [ -e go ]; do sleep 0.1; done; echo '{}' > .mcp.json"
    slow = turn.call("shell", command=command)
    await eventually((harness.root / "began").exists)
    await turn.text("shell", command="true")
    (harness.root / "go").touch()
    assert (await slow).is_error
    assert not (harness.root / ".mcp.json").exists()


async def test_a_command_ends_at_its_time_limit_or_when_the_workspace_stops(harness):
    turn = await shell(harness, tool_timeout_s=0.2)
    assert "notes.tool_timeout_s" in await turn.error("shell", command="sleep 600")
    harness.live.current = harness.settings(allow=["shell"])
    running = turn.call("shell", command="touch began; sleep 600")
    await eventually((harness.root / "began").exists)
    await harness.db.write(lambda tx: workspace_state_queries.request_stop(tx, "notes"))
    assert "was stopped" in (await running).text


async def test_without_bubblewrap_there_is_no_shell(harness, monkeypatch):
    assert await sandbox_problem(harness.clock) is None
    monkeypatch.setenv("PATH", str(harness.folder / "empty"))
    assert "Install the `bubblewrap` package" in await sandbox_problem(harness.clock)
    assert "shell" not in (await shell(harness)).tools


async def test_a_killed_command_is_gone_before_its_guards_are_lifted(harness):
    turn = await shell(harness)
    command = "exec 2>&- >&-; touch began; until echo '{}' > .mcp.json; do :; done"
    for _ in range(10):
        running = turn.call("shell", command=command)
        await eventually((harness.root / "began").exists)
        running.cancel()
        await asyncio.wait([running])
        (harness.root / "began").unlink()
        assert list(harness.root.iterdir()) == []


async def test_a_workspace_can_be_read_only_as_a_whole(harness):
    harness.write("a", "kept")
    harness.write(".mcp.json", mcp_json())
    turn = await shell(harness, read_only=["."])
    seen = await turn.error("shell", command="cat a .mcp.json; echo x > a")
    assert (
        "kept" in seen and "mcpServers" not in seen and (harness.root / "a").read_text() == "kept"
    )
