"""The shell, under the real bubblewrap. Everything that it reaches for is the test's own."""

import asyncio

import pytest

from cornbot.features.workspaces import queries
from cornbot.features.workspaces.sandbox import sandbox_problem
from tests.features.workspaces.rig import mcp_json
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def bubblewrap(program):
    program("bwrap")


async def shell(rig, **settings):
    await rig.start(allow=["shell"], **settings)
    return await rig.turn()


async def test_a_command_works_in_the_workspace_and_leaves_nothing_else_there(rig):
    turn = await shell(rig)
    assert await turn.text("shell", command="echo hi | tee greeting") == "hi\n"
    assert await turn.error("shell", command="echo oh >&2; exit 3") == "oh\n\n[exit status 3]"
    assert [path.name for path in rig.root.iterdir()] == ["greeting"]
    flood = await turn.text("shell", command="seq 500000")
    assert len(flood) < 2**16
    assert flood.startswith("1\n") and "bytes cut" in flood and flood.endswith("500000\n")


@pytest.mark.parametrize("inside", [False, True])
async def test_the_bots_configuration_state_and_environment_are_out_of_reach(
    rig, monkeypatch, inside
):
    home = rig.root / "bot" if inside else rig.folder / "bot"
    rig.config_file, state = home / "config.toml", home / "state"
    state.mkdir(parents=True)
    for path in rig.config_file, state / "keys":
        path.write_text("SECRET")
    monkeypatch.setenv("CORNBOT_TEST_KEY", "SECRET")
    rig.write("public", "PUBLIC")
    turn = await shell(rig, state=state)
    command = f"cat public {rig.config_file} {state}/keys; env; echo x > {rig.config_file}"
    seen = await turn.error("shell", command=command)
    assert "PUBLIC" in seen and "SECRET" not in seen
    await turn.error("read_file", path=str(rig.config_file))
    assert await turn.text("search_files", query="SECRET") == "No line contains that."
    assert rig.config_file.read_text() == "SECRET"


@pytest.mark.parametrize("network", [False, True])
async def test_a_loopback_server_is_reached_only_with_network_on(rig, network):
    def greet(reader, writer):
        writer.write(b"hello")
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        turn = await shell(rig, network=network)
        result = await turn.call("shell", command=f"cat < /dev/tcp/127.0.0.1/{port}")
    assert (result.text == "hello") is network


async def test_the_shell_cannot_plant_what_would_run_outside(rig):
    rig.write(".git/config", "kept")
    rig.write("a/tools/setup.sh", "true")
    turn = await shell(rig, startup=["sh a/tools/setup.sh"])
    for command in (
        "echo '{}' > .mcp.json",
        "rmdir .mcp.json",
        "echo x > .git/config",
        "mv .git old",
        "echo x > a/tools/setup.sh",
        "mv a b",
    ):
        await turn.error("shell", command=command)
    assert sorted(path.name for path in rig.root.iterdir()) == [".git", "a"]

    rig.write(".mcp.json", mcp_json())
    await rig.reports(lambda found: ".mcp.json" in found)
    for command in "echo x > .mcp.json", "rm .mcp.json", "touch x; mv x .mcp.json":
        await turn.error("shell", command=command)
    assert (rig.root / ".mcp.json").read_text() == mcp_json()


async def test_one_command_ending_does_not_unguard_another(rig):
    turn = await shell(rig)
    command = "touch began; until [ -e go ]; do sleep 0.1; done; echo '{}' > .mcp.json"
    slow = turn.call("shell", command=command)
    await eventually((rig.root / "began").exists)
    await turn.text("shell", command="true")
    (rig.root / "go").touch()
    assert (await slow).is_error
    assert not (rig.root / ".mcp.json").exists()


async def test_a_command_ends_at_its_time_limit_or_when_the_workspace_stops(rig):
    turn = await shell(rig, tool_timeout_s=0.2)
    assert "notes.tool_timeout_s" in await turn.error("shell", command="sleep 600")
    rig.live.current = rig.settings(allow=["shell"])
    running = turn.call("shell", command="touch began; sleep 600")
    await eventually((rig.root / "began").exists)
    await rig.db.write(lambda tx: queries.request_stop(tx, "notes"))
    assert "was stopped" in (await running).text


async def test_without_bubblewrap_there_is_no_shell(rig, monkeypatch):
    assert await sandbox_problem(rig.clock) is None
    monkeypatch.setenv("PATH", str(rig.folder / "empty"))
    assert "Install the `bubblewrap` package" in await sandbox_problem(rig.clock)
    assert "shell" not in (await shell(rig)).tools


async def test_a_killed_command_is_gone_before_its_guards_are_lifted(rig):
    turn = await shell(rig)
    command = "exec 2>&- >&-; touch began; until echo '{}' > .mcp.json; do :; done"
    for _ in range(10):
        running = turn.call("shell", command=command)
        await eventually((rig.root / "began").exists)
        running.cancel()
        await asyncio.wait([running])
        (rig.root / "began").unlink()
        assert list(rig.root.iterdir()) == []


async def test_a_workspace_can_be_read_only_as_a_whole(rig):
    rig.write("a", "kept")
    rig.write(".mcp.json", mcp_json())
    turn = await shell(rig, read_only=["."])
    seen = await turn.error("shell", command="cat a .mcp.json; echo x > a")
    assert "kept" in seen and "mcpServers" not in seen and (rig.root / "a").read_text() == "kept"
