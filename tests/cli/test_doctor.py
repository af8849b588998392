"""`cornbot doctor` names the cause and the fix of each fault, on real parts."""

import os
import re
import shutil
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from cornbot.core.clock import Clock
from cornbot.db.sqlite import SqliteDatabase
from cornbot.demo.child_process import free_port
from tests.cli.running import cli
from tests.support.model import Fail

UNITS = Path(__file__).parents[2] / "systemd"


@pytest.fixture
async def stopped_bot(new_bot, tmp_path):
    bot = await new_bot(start=False, env={"SYSTEMD_UNIT_PATH": str(tmp_path)})
    await (await SqliteDatabase.open(bot.state, Clock())).close()
    return bot


async def doctor(bot, **env):
    return await cli("doctor", "--config", bot.config_file, env={**bot.env, **env})


async def assert_finds(bot, subject, cause, fix, **env):
    done = await doctor(bot, **env)
    [failure] = re.findall(r"(?m)^FAIL +(.*)", done.text)
    assert re.match(rf"{subject} .*{cause}.*{fix}", failure)
    assert done.status == 1
    assert bot.account.password not in done.text


async def test_a_running_bot_is_well_and_is_not_disturbed(new_bot, alice):
    bot = await new_bot({"http": {"listen": f"127.0.0.1:{free_port()}", "token": "t"}})
    thread = await (await alice.room(bot, encrypted=True)).thread("We leave on Friday")
    login = (bot.state / "login.json").read_text()

    done = await doctor(bot)

    assert (done.status, done.text.endswith("All is well.\n")) == (0, True)
    tried = {"homeserver", "login", "encryption", "model", "storage", "database", "http"}
    assert tried <= set(re.findall(r"(?m)^ok +(\w+)", done.text))
    assert "When?" in (await thread.ask("When?")).text
    assert (bot.state / "login.json").read_text() == login


async def test_a_workers_file_needs_a_database_and_no_login(stopped_bot, database_url):
    voice = {"provider": "openai", "name": "whisper-1", "api_key_file": "on-the-gateway"}
    memory = {"embeddings": {"provider": "ollama", "name": "small", "base_url": "127.0.0.1:1"}}
    stopped_bot.configure({"matrix": {"password": None}, "voice": voice, "memory": memory})
    arguments = "--worker", "--config", stopped_bot.config_file
    refused = await cli("check", *arguments)
    assert (refused.status, "storage.database_url is missing" in refused.text) == (2, True)

    stopped_bot.configure({"storage": {"database_url": database_url}})
    assert (await cli("check", *arguments)).status == 0
    done = await cli("doctor", *arguments, env=stopped_bot.env)
    assert done.status == 0
    assert re.findall(r"(?m)^ok +(\w+)", done.text) == ["configuration", "database", "model"]


async def test_a_homeserver_that_is_down(stopped_bot):
    stopped_bot.configure({"matrix": {"homeserver": f"http://127.0.0.1:{free_port()}"}})
    await assert_finds(stopped_bot, "homeserver", "refused", "Start the homeserver")


async def test_an_address_that_is_no_homeserver(stopped_bot, model):
    stopped_bot.configure({"matrix": {"homeserver": model.url}})
    await assert_finds(stopped_bot, "homeserver", "404", "Set matrix.homeserver")


async def test_a_wrong_password(stopped_bot):
    stopped_bot.configure({"matrix": {"password": "wrong"}})
    await assert_finds(stopped_bot, "login", "Wrong password", "Correct matrix.password")


async def test_a_revoked_token(stopped_bot):
    stopped_bot.configure({"matrix": {"password": None, "access_token": "syt_revoked"}})
    await assert_finds(stopped_bot, "login", "revoked", "set matrix.access_token")


async def test_a_mistyped_recovery_key(stopped_bot):
    stopped_bot.configure({"matrix": {"recovery_key": "EsTc 1234"}})
    await assert_finds(stopped_bot, "encryption", "recovery.key", "(?i:copy)")


async def test_an_alias_that_leads_nowhere(stopped_bot, model):
    stopped_bot.configure({"access": {"rooms": ["#famly:localhost"]}})
    await assert_finds(stopped_bot, "rooms", "#famly:localhost, in access.rooms", "Correct it")
    voice = {"provider": "openai", "name": "w", "base_url": model.url, "rooms": "#famly:localhost"}
    stopped_bot.configure({"access": {"rooms": None}, "voice": voice})
    await assert_finds(stopped_bot, "rooms", "#famly:localhost, in voice.rooms", "Correct it")


async def test_a_model_server_that_is_down(stopped_bot, model):
    await model.stop()
    await assert_finds(
        stopped_bot, "model default", "could not be reached", "base_url.*ollama serve"
    )


async def test_a_talkative_model_without_tools_is_warned_of(stopped_bot, model):
    model.capabilities = ["completion"]
    model.script("I am ready, and I have much more to say than one word. " * 5)
    assert re.search(
        r"(?m)^warn +model default .*cannot use tools", (await doctor(stopped_bot)).text
    )


async def test_a_model_that_was_never_pulled(stopped_bot, model):
    model.unknown_models.add("scripted")
    await assert_finds(stopped_bot, "model default", "has no model", "ollama pull scripted")


async def test_a_wrong_api_key(stopped_bot, model):
    stopped_bot.configure({"models": {"default": model.table("openai")}})
    model.default = Fail(401)
    await assert_finds(stopped_bot, "model default", "turned down the API key", "default.api_key")


async def test_a_missing_api_key(stopped_bot, model):
    stopped_bot.configure({"models": {"default": model.table("anthropic", api_key=None)}})
    await assert_finds(
        stopped_bot, "model default", "missing", "api_key_file", ANTHROPIC_API_KEY=None
    )


@pytest.mark.parametrize("table", ["voice", "speech", "images"])
async def test_a_media_service_without_a_key(stopped_bot, table):
    stopped_bot.configure({table: {"provider": "openai", "name": "any"}})
    await assert_finds(stopped_bot, table, "", "api_key", OPENAI_API_KEY=None)


async def test_a_corrupt_database(stopped_bot):
    with (stopped_bot.state / "cornbot.db").open("r+b") as file:
        file.seek(3 * 4096)
        file.write(b"\xff" * 8192)
    await assert_finds(stopped_bot, "database", "is corrupt", "cornbot restore")


async def test_a_database_from_a_newer_version(stopped_bot):
    with closing(sqlite3.connect(stopped_bot.state / "cornbot.db")) as database, database:
        database.execute("INSERT INTO migrations VALUES (9999, 0)")
    await assert_finds(stopped_bot, "database", "schema version 9999", "Upgrade")


async def test_a_vault_that_cannot_be_made(stopped_bot):
    stopped_bot.configure({"storage": {"vault": "config.toml/vault"}})
    await assert_finds(stopped_bot, "vault", "is not a folder", "storage.vault")


async def test_a_port_that_is_taken(stopped_bot):
    with socket.create_server(("127.0.0.1", 0)) as other:
        stopped_bot.configure({"http": {"listen": other.getsockname()[1], "token": "t"}})
        await assert_finds(stopped_bot, "http", "already in use", "change http.listen")


@pytest.fixture
def notes(stopped_bot, program):
    program("bwrap")
    stopped_bot.configure({"workspaces": {"notes": {"path": "notes", "rooms": "*"}}})
    (stopped_bot.folder / "notes").mkdir()
    return stopped_bot.folder / "notes"


async def test_a_broken_mcp_file(stopped_bot, notes):
    (notes / ".mcp.json").write_text('{"mcpServers": {\n"time" {}}}')
    await assert_finds(stopped_bot, "workspace notes", r"\.mcp\.json", "line 2")


async def test_no_bubblewrap(stopped_bot, notes):
    await assert_finds(stopped_bot, "shell", "bubblewrap", "(?i:install)", PATH=str(notes))


async def test_a_missing_drop_in(stopped_bot, notes, tmp_path):
    unit = re.sub(r"(?m)^(User|ProtectHome)=.*", "", (UNITS / "cornbot.service").read_text())
    unit = unit.replace("/etc/cornbot/config.toml", str(stopped_bot.config_file))
    (tmp_path / "cornbot.service").write_text(unit.replace("/srv/cornbot", str(stopped_bot.folder)))
    await assert_finds(stopped_bot, "systemd", "drop-in is missing", "workspace-shell.conf")

    (tmp_path / "cornbot.service.d").mkdir()
    shutil.copy(UNITS / "workspace-shell.conf", tmp_path / "cornbot.service.d")
    assert (await doctor(stopped_bot)).status == 0

    stopped_bot.configure({"storage": {"vault": str(tmp_path / "elsewhere")}})
    await assert_finds(stopped_bot, "systemd", "write to .*elsewhere", "ReadWritePaths")


@pytest.mark.parametrize("name", ["cornbot.service", "cornbot-worker@.service"])
async def test_servers_are_judged_by_the_unit_s_path_and_variables(
    stopped_bot, notes, tmp_path, name
):
    (programs := tmp_path / "bin").mkdir()
    (programs / "uvx-of-root").touch(mode=0o755)
    entry = '{"command": "uvx-of-root", "env": {"KEY": "${WIKI_TOKEN}"}}'
    (notes / ".mcp.json").write_text(f'{{"mcpServers": {{"wiki": {entry}}}}}')
    unit = (
        f"ExecStart=cornbot --config {stopped_bot.config_file}\nEnvironmentFile=-{tmp_path}/env\n"
    )
    (tmp_path / name).write_text(f"{unit}Environment=PATH=/usr/bin")
    ours = {"PATH": f"{programs}:{os.environ['PATH']}", "WIKI_TOKEN": "only in this shell"}
    await assert_finds(stopped_bot, "workspace notes", "WIKI_TOKEN", "EnvironmentFile", **ours)

    (tmp_path / "env").write_text('# The wiki\nWIKI_TOKEN="a b"\n')
    await assert_finds(stopped_bot, "workspace notes", "cannot find", "/usr/local/bin", **ours)

    (tmp_path / name).write_text(f'{unit}Environment="PATH={programs}"')
    assert (await doctor(stopped_bot)).status == 0


async def test_what_is_unwise_gets_a_warning(stopped_bot):
    stopped_bot.configure({"access": {"operators": ["@*:localhost", "@nobody:localhost"]}})
    stopped_bot.config_file.chmod(0o644)
    stopped_bot.state.mkdir(mode=0o700, exist_ok=True)
    (stopped_bot.state / "cornbot.before-0002.db").touch()
    done = await doctor(stopped_bot)
    assert done.status == 0
    for expected in (
        "old copy",
        "chmod 600",
        "everyone on that server",
        "knows no @nobody:localhost",
    ):
        assert re.search(rf"(?m)^warn .*{expected}", done.text)


async def test_web_search_and_embeddings_are_tried(stopped_bot):
    """The server imitates SearXNG's JSON format and Ollama's embedding route."""
    bodies = {
        "/search": {"results": [{"url": "https://example.org/", "title": "A", "content": "B"}]},
        "/api/embed": {"embeddings": [[1.0, 2.0, 3.0]]},
    }
    refused = set()

    async def answer(request):
        return web.json_response(
            bodies[request.path], status=403 if request.path in refused else 200
        )

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with TestServer(app) as server:
        url = str(server.make_url(""))
        search = {"provider": "searxng", "base_url": url}
        embeddings = {"provider": "ollama", "name": "small", "base_url": url}
        stopped_bot.configure({"web": {"search": search}, "memory": {"embeddings": embeddings}})
        done = await doctor(stopped_bot)
        assert re.search(r"(?m)^ok +web search .*\nok +embeddings +small gives 3 dim", done.text)

        refused = {"/search"}
        await assert_finds(stopped_bot, "web search", "403", "add json to search.formats")
        refused = {"/api/embed"}
        await assert_finds(stopped_bot, "embeddings", "403", "memory.embeddings.name")
