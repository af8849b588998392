"""Reading a folder's instructions, skills and `.mcp.json`."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cornbot.features.workspaces import doctor_checks, skill_file_parser
from cornbot.features.workspaces.confined_files import WorkspaceFolder
from cornbot.features.workspaces.errors import WorkspaceError
from cornbot.features.workspaces.folder_scan import scan
from cornbot.features.workspaces.mcp import config
from tests.features.workspaces.harness import mcp_json

SKILL = "---\nname: pack\ndescription: Use when: going on a trip\n---\nTake socks."


async def test_the_prompt_names_a_skill_and_the_tool_loads_it(harness):
    harness.write(
        ".agents/skills/packing/SKILL.md", SKILL.replace("\n", "\r\n").encode("utf-8-sig")
    )
    harness.write(".claude/skills/broken/SKILL.md", "# No front matter")
    (harness.root / ".claude/skills/packing").symlink_to("../../.agents/skills/packing")
    harness.write("AGENTS.md", "Be brief.")
    harness.write("trips/AGENTS.md", "Prefer trains.")
    harness.write("node_modules/x/AGENTS.md", "Not ours.")
    harness.write(".mcp.json", '{\n "mcpServers": {oops}}')
    await harness.start()
    turn = await harness.turn()
    assert "- pack: Use when: going on a trip" in turn.instructions
    assert turn.instructions.index("Be brief.") < turn.instructions.index("Prefer trains.")
    assert "socks" not in turn.instructions and "Not ours" not in turn.instructions
    assert "Take socks." in await turn.text("load_skill", name="pack")
    assert "The skills are pack" in await turn.error("load_skill", name="unpack")
    assert await doctor_checks.problems(harness.live.current, "notes") == [
        "skill broken: SKILL.md must open with `name:` and `description:` between two lines "
        "of `---`.",
        ".mcp.json: line 2, column 17 is not valid JSON: Expecting property name enclosed in "
        "double quotes.",
    ]


async def test_huge_instructions_and_folders_are_cut_and_say_so(harness, monkeypatch):
    monkeypatch.setattr("cornbot.features.workspaces.folder_scan.MAX_ENTRIES", 10)
    harness.write("AGENTS.md", "é" * 100_000)
    for number in range(20):
        harness.write(str(number), "")
    await harness.start()
    instructions = (await harness.turn()).instructions
    assert "cut after 32,768 of 200,000 bytes" in instructions and len(instructions) < 17_000
    assert "first 10 entries" in (await harness.resources())["the folder"].note


def test_instructions_that_link_out_of_the_workspace_are_not_read(tmp_path):
    (tmp_path / "secret").write_text("SECRET")
    (root := tmp_path.resolve() / "notes").mkdir()
    (root / "AGENTS.md").symlink_to("../secret")
    [resource] = scan(WorkspaceFolder(root), {}).resources
    assert "outside the workspace" in resource.error and resource.text == ""


def parse(text, **environ):
    return config.parse(text, environ, Path("/ws"))


def test_mcp_json_is_read_as_editors_write_it():
    text = """{ // my servers
      "mcpServers": {
        "a": {"command": "run", "args": ["${workspaceFolder}", 80, "${env:X}", "${Y:-y}", "//,]"],},
        /* "b": {}, */
        "c": {"type": "streamable-http", "url": "${BASE:-https://h}/mcp", "headers": {"K": "${X}"}},
        "d": {"command": "run", "disabled": true},
      },
    }"""
    (local, remote), broken = parse(text, X="x", Y="")
    assert local.command == ("run", "/ws", "80", "x", "y", "//,]")
    assert (remote.transport, remote.url, remote.headers) == ("http", "https://h/mcp", {"K": "x"})
    assert broken == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[]", "must look like"),
        ('{"mcpservers": {}}', "must look like"),
        ("{“mcpServers”: {}}", "straight double quotes"),
        ("```json\n{}\n```", "Remove the ```"),
        ('{"mcpServers": {"a": {"url": "x"}, "a": {"url": "y"}}}', "given twice"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_mcp_json_names_the_cause(text, cause):
    with pytest.raises(WorkspaceError, match=cause):
        parse(text)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.just("http://h"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)
KEYS = st.sampled_from(["command", "args", "env", "url", "headers", "type", "cwd"])


@given(st.dictionaries(KEYS, VALUES) | VALUES)
def test_any_entry_is_a_server_or_a_failure_and_spares_its_neighbour(entry):
    entries, broken = parse(json.dumps({"mcpServers": {"good": {"command": "x"}, "any": entry}}))
    assert entries[0].name == "good"
    assert len(entries) + len(broken) == 2
    assert all(resource.error for resource in broken)


@given(st.text(st.sampled_from('/*,]}"\\ a')))
def test_comment_marks_inside_a_string_are_kept(word):
    [entry], _ = parse(json.dumps({"mcpServers": {"a": {"command": "x", "args": [word]}}}))
    assert entry.command == ("x", word)


@given(st.text(st.sampled_from("ab:-[]{}&*!|>'\"#\n ")))
def test_any_description_gives_a_skill_or_a_reason(description):
    try:
        skill = skill_file_parser.parse(f"---\ndescription: {description}\n---\nbody", "folder")
    except WorkspaceError as error:
        assert "SKILL.md" in str(error)
    else:
        assert skill.name == "folder" and skill.description and "\n" not in skill.description


def test_a_credential_among_the_arguments_is_known_however_it_is_written():
    args = ["-y", "keyring", "--token=one", "--api-key", "two", "db://me:three@host", "/data"]
    [entry], _ = parse(mcp_json(server={"command": "npx", "args": [*args, "-e", "KEY=four"]}))
    assert entry.credentials == entry.secrets == {"one", "two", "three", "four"}
