"""Requests and executors that are wrong."""

import asyncio
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cornbot.api import server
from cornbot.core.errors import ConfigError, CornbotError
from cornbot.core.ids import RoomId, SessionKey
from cornbot.db import sessions
from cornbot.route_types import ApiError, parse_json
from tests.support.api import TOKEN
from tests.support.model import Gate
from tests.support.plugins import install_executors

EXECUTOR = """
import asyncio, json

async def play(turn):
    script = turn.history[-1].text
    if script == "raise":
        raise KeyError("a secret")
    if script == "hang":
        await asyncio.Event().wait()
    for message in json.loads(script):
        yield message
"""


async def refusal(api, method, path, **how):
    status, body = await api.call(method, path, **how)
    assert list(body) == ["error"]
    assert sorted(body["error"]) == ["code", "message"]
    return status, body["error"]["code"]


async def stored(service):
    counts = [f"SELECT COUNT(*) FROM {table}" for table in ("sessions", "messages", "runs")]
    return await service.env.db.read(lambda tx: [tx.value(count) for count in counts])


async def test_only_the_probes_answer_without_the_token(api, service):
    for route in server.all_routes(service.backend):
        for path, _ in route.mounts():
            path = path.replace("{id}", "x")
            if path in ("/healthz", "/readyz"):
                assert await api.call("GET", path, token=None) == (200, {"status": "ok"})
            else:
                assert await refusal(api, route.method, path, token=None) == (401, "unauthorized")
    for header in ("Bearer", TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN[:-1]}", "Bearer pässword"):
        assert (await api.call("GET", "/nowhere", headers={"Authorization": header}))[0] == 401

    service.health.lost("matrix.internal refused")
    status, body = await api.call("GET", "/readyz", token=None)
    assert (status, body["error"]["message"]) == (503, "Waiting for the homeserver")
    assert "matrix.internal" in (await api.call("GET", "/readyz"))[1]["error"]["message"]
    service.health.heartbeat(next_within_s=-3600)
    assert await refusal(api, "GET", "/healthz", token=None) == (503, "stalled")


async def test_the_server_says_why_it_cannot_start(service):
    with pytest.raises(CornbotError, match=r"already in use.*http\.listen"):
        await server.listening(service.backend).__aenter__()
    service.configure({"http": None})
    with pytest.raises(ConfigError, match=r"http\.token"):
        await server.listening(service.backend).__aenter__()


async def test_a_bad_request_is_refused_and_stores_nothing(api, service, model):
    thread, room = await api.thread(), "!room:localhost"
    await service.env.db.write(lambda tx: sessions.ensure(tx, SessionKey(room), RoomId(room)))
    before, good = await stored(service), {"thread_id": thread, "input": "Hi"}

    async def endless():
        for _ in range(40):
            yield b" " * 2**16

    bodies = {
        (400, "invalid_json"): [b"{", b"\xff\xfe\xfd", b'{"input": NaN}', b"1" * 9000, b"a=b"],
        (400, "too_deep"): [b"[" * 65 + b"]" * 65, b'{"a":' * 100_000],
        (400, "invalid_request"): [
            b"[]",
            b"null",
            b"",
            *(good | {"input": value} for value in (None, 3, ["Hi"], {}, "", " \n")),
            *(good | {"thread_id": value} for value in (None, 3, [])),
            *(good | {"assistant_id": value} for value in (3, "", "a\n", "x" * 201, "\ud800")),
            good | {"imput": "Hi"},
            good | {"": "Hi"},
        ],
        (404, "thread_not_found"): [
            good | {"thread_id": key} for key in ("", "\0", "\ud800", room)
        ],
        (413, "body_too_large"): [good | {"input": "x" * 2 * 2**20}, endless],
    }
    for route in ("runs", "runs/wait", "/api/v1/runs/stream"):
        for expected, cases in bodies.items():
            for case in cases:
                data = case() if callable(case) else case
                how = {"json" if isinstance(case, dict) else "data": data}
                assert await refusal(api, "POST", route, **how) == expected, repr(case)[:80]

    zipped = {"data": gzip.compress(b" " * 2**24), "headers": {"Content-Encoding": "gzip"}}
    for expected, method, path, how in [
        ((400, "unknown_model"), "POST", "threads", {"json": {"model": "nope"}}),
        ((400, "unknown_workspace"), "POST", "threads", {"json": {"workspace": "\ud800"}}),
        ((400, "invalid_request"), "POST", "threads", {"json": {"model": 3}}),
        ((415, "unsupported_encoding"), "POST", "threads", zipped),
        ((404, "thread_not_found"), "GET", "threads/%00%ff", {}),
        ((404, "run_not_found"), "GET", "runs/nope", {}),
        ((404, "run_not_found"), "GET", "runs/nope/stream", {}),
        ((404, "run_not_found"), "POST", "runs/nope/cancel", {}),
        ((404, "not_found"), "GET", "/api/v3/threads", {}),
        ((405, "method_not_allowed"), "DELETE", "threads", {}),
    ]:
        assert await refusal(api, method, path, **how) == expected
    assert await stored(service) == before
    assert not model.requests

    replay = f"runs/{(await api.ask(thread, 'Hi'))['id']}/stream"
    for bad in ("", "x", "-1", "1.5", "1e3", "٣", "9" * 30):
        assert await refusal(api, "GET", replay, params={"last_seq": bad}) == (
            400,
            "invalid_last_seq",
        )
    assert (await api.call("GET", replay, headers={"Last-Event-ID": "x"}))[0] == 400
    assert await api.stream(f"{replay}?last_seq=999") == []


async def test_an_oversized_body_is_refused_before_it_is_sent(api):
    reader, writer = await asyncio.open_connection(*api.table["listen"].split(":"))
    head = f"Host: x\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {2**40}"
    writer.write(f"POST /api/v2/runs HTTP/1.1\r\n{head}\r\n\r\n".encode())
    assert b" 413 " in await reader.readline()
    assert b"limits.http_body_bytes" in await reader.readuntil(b"}}")
    writer.close()


def depth(value):
    items = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth, items), default=0) if isinstance(value, dict | list) else 0


@given(
    st.recursive(
        st.none() | st.text('[{"\\'), lambda v: st.lists(v) | st.dictionaries(st.text("[]"), v)
    ),
    st.integers(1, 3),
)
def test_nesting_is_refused_exactly_when_it_passes_the_limit(value, limit):
    raw = json.dumps(value).encode("utf-8-sig")
    if depth(value) <= limit:
        assert parse_json(raw, limit) == value
    else:
        with pytest.raises(ApiError, match=r"limits\.json_depth"):
            parse_json(raw, limit)


@pytest.fixture
async def play(api, service, tmp_path, monkeypatch):
    """Runs an installed executor that does what it is sent."""
    monkeypatch.syspath_prepend(install_executors(tmp_path / "site", EXECUTOR, player="play"))
    service.configure({"models": {"player": {"provider": "player", "name": "x"}}})
    thread = await api.thread(model="player")
    return lambda script: api.ask(thread, script if isinstance(script, str) else json.dumps(script))


async def test_a_broken_executor_fails_its_own_run_only(api, service, model, play):
    model.script(gate := Gate())
    bystander = asyncio.create_task(api.ask(await api.thread(), "Hi"))
    await gate.reached()
    envelope = {"cornbot_protocol": 2, "event_type": "assistant", "payload": {}, "text": "Hi"}
    faults = {
        "payload": [[], None, "text"],
        "event_type": [None, "a\ndata: b", "done"],
        "persistence": ["forever"],
        "session_committed": [1],
        "conversational": ["yes"],
        "api_duration_ms": [True, float("inf")],
        "usage": [{"prompt_tokens": float("nan")}, {"total_tokens": False}],
        "cornbot_protocol": [3],
    }
    cases = [([envelope | {name: v}], name) for name, values in faults.items() for v in values]
    for script, cause in [*cases, ([42], "malformed"), ("raise", "KeyError")]:
        run = await play(script)
        assert (run["status"], run["output"]) == ("failed", "")
        assert cause in run["error"]["message"]
        assert "secret" not in run["error"]["message"]
    service.configure({"limits": {"model_silence_s": 0.2}})
    assert "model_silence_s" in (await play("hang"))["error"]["message"]

    gate.open()
    assert (await bystander)["status"] == "completed"


async def test_only_a_v1_result_is_read_for_usage(play):
    result = {"type": "result", "result": "Hi", "usage": {"input_tokens": 5, "output_tokens": 1}}
    assert (await play([result]))["usage"]["total_tokens"] == 6
    run = await play(
        [{"cornbot_protocol": 2, "event_type": "result", "payload": result, "text": "!"}]
    )
    assert (run["output"], run["usage"]["total_tokens"]) == ("!", 0)
