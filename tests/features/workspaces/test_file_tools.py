"""The file tools do their work, inside the workspace alone."""

import asyncio
import os
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cornbot.core.errors import TurnError
from cornbot.db import pending_uploads
from cornbot.features.workspaces.code_loaded_by_commands import safe_python_environment
from cornbot.features.workspaces.confined_files import WorkspaceFolder
from cornbot.features.workspaces.errors import WorkspaceError
from cornbot.features.workspaces.folder_scan import Scan, scan
from cornbot.features.workspaces.protected_paths import writable_folder
from cornbot.features.workspaces.subprocess_runner import ClippedOutput
from tests.features.workspaces.harness import mcp_json
from tests.support.bot import REPOSITORY
from tests.support.waiting import eventually


@pytest.fixture
async def turn(harness):
    await harness.start(allow=["*"])
    return await harness.turn()


async def test_files_are_written_edited_listed_searched_and_read(harness, turn):
    await turn.text("write_file", path="trips/rome.md", content="Leave Friday\nBack Friday\n")
    edit = {"path": "trips/rome.md", "new_text": "Monday"}
    assert "occurs 2 times" in await turn.error("edit_file", old_text="Friday", **edit)
    assert "is not in" in await turn.error("edit_file", old_text="Sunday", **edit)
    await turn.text("edit_file", old_text="Back Friday", **edit)
    assert await turn.text("list_files", recursive=True) == "trips/\ntrips/rome.md"
    assert await turn.text("search_files", query="MONDAY", glob="*.md") == "trips/rome.md:2: Monday"
    assert await turn.text("read_file", path="trips/rome.md", limit=1) == "Leave Friday\n"
    assert (
        await turn.text("read_file", path=str(harness.root / "trips/rome.md"), offset=2)
        == "Monday\n"
    )
    assert (harness.root / "trips/rome.md").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
async def test_an_edit_keeps_the_way_that_windows_saved_the_file(harness, turn, encoding):
    harness.write("menu.txt", "café\r\ntea\r\n".encode(encoding))
    assert await turn.text("read_file", path="menu.txt") == "café\ntea\n"
    await turn.text("edit_file", path="menu.txt", old_text="café\ntea", new_text="thé\nmilk")
    assert (harness.root / "menu.txt").read_bytes() == "thé\r\nmilk\r\n".encode(encoding)


async def test_bad_calls_become_errors_that_name_the_cause(harness, turn):
    harness.write("picture", b"\x89PNG\0")
    os.mkfifo(harness.root / "pipe")
    (harness.root / "loop").symlink_to("loop")
    for arguments, cause in [
        ({}, '"path" is missing'),
        ({"path": 3}, "must be of type string"),
        ({"path": "a", "offset": 0}, "at least 1"),
        ({"file": "a"}, '"file" is not one of path, offset, limit'),
        ({"path": "absent"}, "does not exist"),
        ({"path": "."}, "is a folder"),
        ({"path": "picture"}, "not a text file"),
        ({"path": "pipe"}, "not a regular file"),
        ({"path": "loop"}, "form a loop"),
        ({"path": "a\0b"}, "not a valid path"),
        ({"path": "a" * 5000}, "too long"),
    ]:
        assert cause in await turn.error("read_file", **arguments)


async def test_a_long_file_is_read_in_pieces_that_add_up(harness, turn):
    whole = "".join(f"line {number}\n" for number in range(10_000))
    harness.write("long", whole)
    first, _, mark = (await turn.text("read_file", path="long")).rpartition("\n[cut")
    offset = int(mark.rpartition(" ")[2].rstrip(".]"))
    assert first + await turn.text("read_file", path="long", offset=offset) == whole

    harness.write("wide", "x" * 200_000 + "\n" + "y" * 200_000)
    first, last = [await turn.text("read_file", path="wide", offset=line) for line in (1, 2)]
    assert "cut inside line 1" in first and first.endswith("Go on with offset 2.]")
    assert "cut inside line 2" in last and last.endswith("or the shell for the rest of it.]")


async def test_no_path_or_link_leaves_the_workspace(harness, turn):
    outside = harness.folder / "notes-private"
    outside.mkdir()
    (outside / "diary").write_text("dear diary")
    (harness.root / "to-file").symlink_to(outside / "diary")
    (harness.root / "to-folder").symlink_to(outside)
    (harness.root / "dangling").symlink_to(outside / "new")
    paths = "../notes-private/diary", str(outside / "diary"), "to-file", "to-folder/diary"
    for path in (*paths, "dangling", "a/../../notes-private/diary"):
        for tool, rest in [
            ("read_file", {}),
            ("post_file", {}),
            ("list_files", {}),
            ("search_files", {"query": "dear"}),
            ("write_file", {"content": "x"}),
            ("edit_file", {"old_text": "dear", "new_text": "x"}),
        ]:
            assert "outside the workspace" in await turn.error(tool, path=path, **rest)
    assert await turn.text("search_files", query="dear") == "No line contains that."
    os.link(outside / "diary", harness.root / "hard")
    await turn.text("write_file", path="hard", content="x")
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"diary": "dear diary"}


async def test_what_runs_outside_the_sandbox_cannot_be_written(harness):
    server = {"command": "true", "args": ["tools/server.py", "./data"]}
    harness.write(".mcp.json", mcp_json(local=server))
    for path in "setup.sh", "tools/server.py", "data/a", "AGENTS.md":
        harness.write(path, "true")
    (harness.root / "alias").symlink_to(".mcp.json")
    startup = ["sh setup.sh && cat AGENTS.md", "true || make"]
    await harness.start(allow=["*"], startup=startup, read_only=["docs"], connect_timeout_s=0.1)
    turn = await harness.turn()
    for path in (
        *(".mcp.json", "alias", ".MCP.json", ".git/hooks/post-merge", "sub/.git/config"),
        *("setup.sh", "Makefile", "tools/server.py", "tools/json.py", "docs/a"),
    ):
        refusal = await turn.error("write_file", path=path, content="x")
        assert "read-only" in refusal or "secrets" in refusal
    for path in "data/a", "AGENTS.md":
        await turn.text("write_file", path=path, content="x")


def test_the_bots_own_code_is_read_only_in_a_workspace_that_holds_it(harness, monkeypatch):
    with monkeypatch.context() as patch:
        # An editable install need not be on the path, which is protected as a whole.
        patch.setattr("sys.path", [])
        folder = writable_folder(harness.settings(path=REPOSITORY), "notes", Scan())
    folder.locate_writable("README.md")
    with pytest.raises(WorkspaceError, match="read-only"):
        folder.locate_writable("cornbot/app.py")


@pytest.mark.parametrize(
    ("settings", "env", "path"),
    [
        ({"read_only": ["."]}, {}, "a.md"),
        ({}, {"PYTHONPATH": "${workspaceFolder}"}, "json.py"),
        ({"startup": ['PYTHONPATH="$PWD/lib:$PYTHONPATH" true']}, {}, "lib/json.py"),
    ],
)
def test_a_folder_that_code_is_loaded_from_is_read_only(harness, settings, env, path):
    harness.write(".mcp.json", mcp_json(local={"command": "true", "env": env}))
    folder = writable_folder(
        harness.settings(**settings), "notes", scan(WorkspaceFolder(harness.root), {})
    )
    with pytest.raises(WorkspaceError, match="read-only"):
        folder.write(path, b"x")


@pytest.mark.parametrize(
    "entry",
    [
        {"command": "python", "args": ["tools/server.py"], "disabled": True},
        {"command": "python", "args": ["${UNSET:-tools}/server.py", "${UNSET}", None, "\0"]},
        {"command": "python", "args": "server.py --quiet", "cwd": "tools", "type": "stdoi"},
        {"command": ["python", "${workspaceFolder}/tools/server.py"], "cwd": 3},
        {"command": "python", "env": {"PYTHONPATH": "tools", "TOKEN": "${UNSET}", "A": {}}},
        {"command": "python", "env": ["PYTHONPATH=tools"]},
        {"command": "python", "env": {"PYTHONPATH": "tools:${UNSET}"}},
        "python tools/server.py",
    ],
)
def test_the_code_of_a_server_that_is_disabled_or_broken_is_read_only(harness, entry):
    harness.write(".mcp.json", mcp_json(local=entry))
    found = scan(WorkspaceFolder(harness.root), {})
    assert not found.servers
    folder = writable_folder(harness.settings(), "notes", found)
    folder.write("a.md", b"")
    with pytest.raises(WorkspaceError, match="read-only"):
        folder.write("tools/server.py", b"")


@pytest.mark.parametrize(
    "text",
    [
        '{"mcpServers": {"a": {"command": "python" "args": ["${workspaceFolder}/tools/server.py"]',
        "{'a': {'args': ['server.py'], 'cwd': 'tools'}}",
        "```json\n{“a”: {“env”: {“PYTHONPATH”: “tools”}}}\n```",
    ],
)
def test_a_file_that_is_no_json_still_guards_what_it_names_and_nothing_else(harness, text):
    harness.write(".mcp.json", text)
    harness.write("tools/notes.md", "")
    folder = writable_folder(harness.settings(), "notes", scan(WorkspaceFolder(harness.root), {}))
    folder.write("a.md", b"")
    with pytest.raises(WorkspaceError, match="read-only"):
        folder.write("tools/server.py", b"")


async def test_nothing_is_written_while_the_list_of_servers_cannot_be_made_out(harness):
    harness.write(".mcp.json", '"./server.py" ' * 2000)
    await harness.start(allow=["*"])
    turn = await harness.turn()
    assert "fix .mcp.json" in await turn.error("write_file", path="server.py", content="x")
    if "shell" in turn.tools:
        assert "fix .mcp.json" in await turn.error("shell", command="touch server.py")
    await turn.text("list_files")
    harness.write(".mcp.json", mcp_json())
    await turn.text("write_file", path="server.py", content="x")


async def test_the_servers_of_a_workspace_inside_this_one_are_hidden(harness, turn):
    harness.write("team/.mcp.json", mcp_json(wiki={"url": "SECRET"}))
    workspaces = harness.live.current.workspaces
    workspaces["team"] = workspaces["notes"].model_copy(update={"path": harness.root / "team"})
    assert "may hold secrets" in await turn.error("read_file", path="team/.mcp.json")
    assert await turn.text("search_files", query="SECRET") == "No line contains that."
    if "shell" in turn.tools:
        assert "SECRET" not in await turn.text("shell", command="cat team/.mcp.json; true")


@pytest.mark.parametrize(
    ("command", "guarded"),
    [
        ("python server/main.py -c conf.toml -m fast -", False),
        ("CONF=conf/settings.py ./manage.py migrate", True),
        ("uv run server/main.py -c conf.toml", False),
        ("/bin/bash -lc 'python server/main.py -c conf.toml'", False),
        ("python main.py", True),
        ("python3 -X dev -um server", True),
        ("uv run -m server", True),
        ("sh -c '$PYTHON -c pass && python server/main.py'", True),
        ("sh -c 'python server/main.py; ./main.py'", True),
        ("sh -c 'python server/main.py\n$PYTHON -m server'", True),
        ("server/wrap.py python -m server", True),
    ],
)
def test_python_is_guarded_only_where_it_would_import_from_the_top(tmp_path, command, guarded):
    root = tmp_path.resolve()
    for words in [command], shlex.split(command):
        assert bool(safe_python_environment(root, root, words)) is guarded


def test_code_that_another_workspace_or_the_daemon_loads_is_read_only(harness, monkeypatch):
    harness.write("../.mcp.json", mcp_json(local={"command": "node", "args": ["notes/server.js"]}))
    settings = harness.settings()
    settings.workspaces["outer"] = settings.workspaces["notes"].model_copy(
        update={"path": harness.folder}
    )
    folder = writable_folder(settings, "notes", Scan())
    folder.write("a.py", b"")
    with pytest.raises(WorkspaceError, match="read-only"):
        folder.write("server.js", b"")
    monkeypatch.syspath_prepend(harness.root)
    with pytest.raises(WorkspaceError, match="whole workspace"):
        writable_folder(settings, "notes", Scan()).write("yaml.py", b"")


async def test_the_state_folder_cannot_be_a_workspace(harness):
    await harness.start(state=harness.root)
    with pytest.raises(TurnError, match="a folder of its own"):
        await harness.turn()


PIECES = st.sampled_from(["..", ".", "", "in", "out", "up", "a", "notes", "secret"])


def test_whatever_is_read_lies_inside(tmp_path):
    root = tmp_path.resolve() / "notes"
    (root / "in").mkdir(parents=True)
    for place, text in (root / "in", "inside"), (root, "inside"), (root.parent, "outside"):
        (place / "a").write_text(text)
    (root / "out").symlink_to(root.parent)
    (root / "in" / "up").symlink_to("..")

    @given(st.lists(PIECES, max_size=6))
    def check(pieces):
        try:
            assert WorkspaceFolder(root).read("/".join([".", *pieces, "a"]), 100)[0] == b"inside"
        except WorkspaceError as refusal:
            assert "outside" in str(refusal) or not root.joinpath(*pieces, "a").is_file()

    check()


@given(st.lists(st.text("abc").map(str.encode)), st.integers(1, 20))
def test_clipped_output_keeps_both_ends_and_counts_the_rest(pieces, half):
    clipping, whole = ClippedOutput(half * 2), b"".join(pieces).decode()
    for piece in pieces:
        clipping.add(piece)
    cut = len(whole) - half * 2
    marked = f"{whole[:half]}\n[… {cut:,} bytes cut (limits.tool_output_bytes) …]\n{whole[-half:]}"
    assert clipping.text() == (marked if cut > 0 else whole)


async def test_a_file_that_is_erased_before_its_upload_is_not_reported_as_posted(harness):
    harness.write("plan.md", "Leave on Friday")
    await harness.start()
    turn = await harness.turn()
    posting = asyncio.create_task(turn.error("post_file", path="plan.md"))
    await eventually(lambda: harness.db.read(pending_uploads.waiting_rooms))
    await harness.db.write(lambda tx: pending_uploads.remove_in_room(tx, "!room"))
    assert "was not posted" in await posting
