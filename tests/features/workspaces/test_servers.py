"""MCP servers, good and bad, as real processes."""

import asyncio
import base64
import json
import re
import secrets
import sys

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from cornbot.demo.child_process import free_port
from cornbot.features.workspaces.mcp.tool_schemas import offered, tool_name
from tests.features.workspaces.harness import SUMS, TIME, mcp_json
from tests.media.samples import picture
from tests.support.waiting import eventually


def script(text):
    return {"command": "sh", "args": ["-c", text]}


async def test_a_server_is_listed_called_followed_and_brought_back(harness, monkeypatch):
    monkeypatch.setenv("NAMED", "named-secret")
    monkeypatch.setenv("UNNAMED", "unnamed-secret")
    env = {"TOKEN": "${NAMED}", "MODE": "${UNSET:-plain}", "KEY": "literal-secret"}
    harness.write(".mcp.json", mcp_json(sums={**SUMS, "env": env}))
    await harness.start(allow=["sums__*"], connect_timeout_s=90)
    turn = await harness.turn()
    assert "Sums are exact. *** plain" in turn.instructions
    assert await turn.text("sums__add", a=2, b=3) == "5"
    assert "missing b" in await turn.error("sums__add", a=2)
    await turn.error("sums__add", a=2, b="three")
    assert await turn.text("sums__add", a="half an emoji: ", b="\ud83d") == "half an emoji: \ufffd"
    assert [await turn.text(tool_name("sums", name)) for name in ("a.b", "a/b")] == ["a.b", "a/b"]
    seen = await turn.text("sums__env")
    assert "TOKEN=named-secret" in seen and "MODE=plain" in seen and "UNNAMED" not in seen
    assert "secret" not in await harness.db.read(
        lambda tx: tx.value("SELECT resources FROM snapshots")
    )

    assert "outcome is unknown" in await turn.error("sums__crash")
    assert await turn.text("sums__add", a=1, b=1) == "2"
    assert not (await harness.binding()).dirty

    await turn.text("sums__grow")
    await harness.reports(
        lambda found: "sums__grown" in [tool.name for tool in found["sums"].tools]
    )
    assert "sums__grown" not in (await harness.turn()).tools

    harness.live.current = harness.settings(allow=["*"], tool_timeout_s=0.2)
    assert "timed out after 0.2 s" in await turn.error("sums__hang")
    harness.write(".mcp.json", mcp_json())
    await harness.reports(lambda found: "sums" not in found)
    assert "no longer in .mcp.json" in await turn.error("sums__add", a=1, b=1)


async def test_broken_servers_fail_with_their_reasons_and_the_rest_works(harness):
    harness.write("mcp_server_time.py", "raise SystemExit('the workspace was imported from')")
    servers = {
        "time": TIME,
        "absent": {"command": "no-such-program"},
        "exits": {**script('echo "Error: bad $KEY" >&2; exit 4'), "env": {"KEY": "hunter22"}},
        "chatters": script("yes"),
        "endless": script("yes | tr -d '\\n'"),
        "unset": {"command": "${NOT_SET_ANYWHERE}"},
        "down": {"url": f"http://127.0.0.1:{free_port()}/mcp"},
    }
    harness.write(".mcp.json", mcp_json(**servers))
    await harness.start(allow=["time__*"], connect_timeout_s=90)
    turn = await harness.turn()
    times = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    assert "21:00" in await turn.text("time__convert_time", **times)
    found = await harness.resources()
    for name, reason in {
        "absent": "cannot run no-such-program",
        "exits": "exited with status 4: Error: bad ***",
        "chatters": "flooded",
        "endless": "over 16 MiB",
        "unset": "NOT_SET_ANYWHERE is not set",
        "down": "cannot be reached",
    }.items():
        assert reason in found[name].error


async def test_a_server_of_the_older_protocol_works_too(harness):
    path = SUMS["args"][0].replace("mcp_server.py", "old_mcp_server.py")
    harness.write(".mcp.json", mcp_json(old={"command": sys.executable, "args": [path]}))
    await harness.start(connect_timeout_s=90)
    call = (await harness.turn()).call("old__grow")
    await harness.answer("allow")
    text = (await call).text
    assert len(text) < 2**16 and "bytes cut" in text
    await harness.reports(lambda found: len(found["old"].tools) == 2)


async def test_a_server_that_exits_unless_initialize_comes_first_is_started_again(harness):
    path = SUMS["args"][0].replace("mcp_server.py", "old_mcp_server.py")
    entry = {"command": sys.executable, "args": [path, "--initialize-first"]}
    harness.write(".mcp.json", mcp_json(old=entry))
    await harness.start(allow=["*"], connect_timeout_s=90)
    turn = await harness.turn()
    assert (await harness.resources())["old"].error is None
    assert "long" in await turn.text("old__grow")


class SessionServer:
    """An HTTP server with sessions, whose one tool returns its arguments as the result."""

    def __init__(self):
        self.sessions, self.calls, self.status_when_forgotten = set(), 0, 400

    async def handle(self, request):
        message, session = await request.json(), request.headers.get("mcp-session-id")
        if message["method"] == "initialize":
            self.sessions.add(session := secrets.token_hex(4))
            result = {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "echo", "version": "1"},
            }
        elif session not in self.sessions:
            status = self.status_when_forgotten if session else 400
            return self.refusal(status, "Bad Request: No valid session ID provided")
        elif "id" not in message:
            return web.Response(status=202)
        elif message["method"] == "tools/list":
            result = {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]}
        elif "content" not in (result := message["params"]["arguments"]):
            return self.refusal(400, "content is required")
        else:
            self.calls += 1
        answer = {"jsonrpc": "2.0", "id": message["id"], "result": result}
        return web.json_response(answer, headers={"Mcp-Session-Id": session})

    def refusal(self, status, text):
        error = {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": text}}
        return web.json_response(error, status=status)


@pytest.fixture
async def remote(harness, cleanup):
    server, app = SessionServer(), web.Application()
    app.router.add_post("/mcp", server.handle)
    await (runner := web.AppRunner(app)).setup()
    cleanup.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", port := free_port()).start()
    harness.write(".mcp.json", mcp_json(remote={"url": f"http://127.0.0.1:{port}/mcp"}))
    await harness.start(allow=["*"], connect_timeout_s=90)
    return server


def texts(*words):
    return [{"type": "text", "text": text} for text in words]


@pytest.mark.parametrize("status", [400, 401, 404, 500])
async def test_a_server_that_forgot_its_session_is_connected_again(harness, remote, status):
    turn = await harness.turn()
    assert "content is required" in await turn.error("remote__echo")
    assert await turn.text("remote__echo", content=texts("One")) == "One"
    assert len(remote.sessions) == 1

    remote.sessions, remote.status_when_forgotten = set(), status
    failure = await turn.error("remote__echo", content=texts("Two"))
    assert await turn.text("remote__echo", content=texts("Three")) == "Three"
    assert ("outcome is unknown" if status == 500 else "did not run the call") in failure
    assert remote.calls == 2


async def test_structured_content_reaches_the_model_once(harness, remote):
    turn, data = await harness.turn(), {"city": "Tromsø", "degrees": 4}
    text = await turn.text("remote__echo", content=texts("Found it."), structuredContent=data)
    assert text == 'Found it.\n{"city": "Tromsø", "degrees": 4}'
    for words, repeated in [
        ([json.dumps(data, indent=2)], data),
        (["42"], {"result": "42"}),
        (["1", "two"], {"result": [1, "two"]}),
    ]:
        text = await turn.text("remote__echo", content=texts(*words), structuredContent=repeated)
        assert text == "\n".join(words)


async def test_pictures_are_passed_on_in_a_safe_form_and_damaged_ones_are_named(harness, remote):
    blob = base64.b64encode(picture((4000, 10), "BMP")).decode()
    content = [
        {"type": "image", "mimeType": "image/png", "data": blob},
        {"type": "image", "mimeType": "image/png", "data": "bm9uZQ=="},
        {"type": "resource", "resource": {"uri": "a:b", "mimeType": "image/bmp", "blob": blob}},
    ]
    result = await (await harness.turn()).call("remote__echo", content=content)
    assert result.text.splitlines() == [
        "[a picture]",
        "[a picture, left out: it is too large or cannot be decoded]",
        "[a picture]",
    ]
    # Bytes 16 to 20 of a PNG are its width.
    assert [int.from_bytes(image.data[16:20]) for image in result.images] == [1568, 1568]


async def test_a_server_that_hangs_misses_the_window(harness):
    harness.write(".mcp.json", mcp_json(mute=script("cat > /dev/null")))
    await harness.start(connect_timeout_s=0.2)
    assert "read_file" in (await harness.turn()).tools
    assert "did not connect within 0.2 s" in (await harness.resources())["mute"].error


async def test_a_remote_server_gets_its_headers(harness, monkeypatch, cleanup):
    port = free_port()
    process = await asyncio.create_subprocess_exec(
        sys.executable, *SUMS["args"], str(port), "t0ken"
    )
    cleanup.push_async_callback(process.wait)
    cleanup.callback(lambda: process.returncode is None and process.kill())

    async def listening():
        try:
            (await asyncio.open_connection("127.0.0.1", port))[1].close()
        except OSError:
            return False
        return True

    await eventually(listening)
    monkeypatch.setenv("SUMS_TOKEN", "t0ken")
    entry = {"type": "http", "url": f"http://127.0.0.1:{port}/mcp"}
    headers = {"Authorization": "Bearer ${SUMS_TOKEN}"}
    harness.write(".mcp.json", mcp_json(sums={**entry, "headers": headers}, locked=entry))
    await harness.start(allow=["*"], connect_timeout_s=90)
    turn = await harness.turn()
    assert await turn.text("sums__add", a=40, b=2) == "42"
    assert "HTTP 401" in (await harness.resources())["locked"].error
    await turn.text("sums__grow")
    await harness.reports(lambda found: len(found["sums"].tools) == 8)
    assert "outcome is unknown" in await turn.error("sums__crash")
    await harness.reports(lambda found: found["sums"].error)
    assert "not available" in await turn.error("sums__add", a=1, b=1)


async def test_a_remote_answer_without_end_is_cut_off(harness, cleanup):
    async def flood(request):
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await response.prepare(request)
        while True:
            await response.write(b" " * 2**20)

    app = web.Application()
    app.router.add_post("/mcp", flood)
    await (runner := web.AppRunner(app, handler_cancellation=True)).setup()
    cleanup.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", port := free_port()).start()
    harness.write(".mcp.json", mcp_json(flood={"url": f"http://127.0.0.1:{port}/mcp"}))
    await harness.start(connect_timeout_s=90)
    await harness.turn()
    assert "over 16 MiB" in (await harness.resources())["flood"].error


NAMES = st.text("a_. é9", min_size=1, max_size=4) | st.text(min_size=1, max_size=100)


@given(st.sets(st.tuples(NAMES, NAMES), max_size=30))
def test_tool_names_are_distinct_and_fit_every_provider(pairs):
    names = {tool_name(*pair) for pair in pairs}
    assert len(names) == len(pairs)
    assert all(re.fullmatch(r"[a-zA-Z][a-zA-Z0-9_-]{0,63}", name) for name in names)


def test_names_that_would_join_alike_stay_apart():
    assert tool_name("a", "b__c") != tool_name("a__b", "c")
    assert tool_name("a", "_b") != tool_name("a_", "b")


def test_a_schema_of_alternatives_becomes_one_object():
    either = {"anyOf": [{"properties": {"id": {"type": "integer"}}}, {"properties": {"url": {}}}]}
    tools, note = offered("s", [("get", "", either), ("huge", "", {"title": "x" * 40_000})])
    assert [tool.parameters for tool in tools] == [
        {"type": "object", "properties": {"id": {"type": "integer"}, "url": {}}}
    ]
    assert "over 32 KiB: 1" in note
