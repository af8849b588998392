"""Scoped tokens, webhooks and the OpenAI-compatible routes, on the application without Matrix."""

import asyncio
import base64
import io
import re
from contextlib import aclosing

import openai
import pytest
from PIL import Image

from cornbot.app import open_app
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.health import Health
from cornbot.daemon.gateway import serve_http
from cornbot.db import outbox, queue, rooms
from cornbot.db.sqlite import SqliteDatabase
from cornbot.features.openai_api import temporary_sessions
from tests.support.api import TOKEN
from tests.support.model import Cut, Fail, Gate, Reply
from tests.support.waiting import eventually

BOT, OPS = "@bot:localhost", "!ops:localhost"
TOKENS = {
    "post": {"scopes": ["post"], "rooms": [OPS, "!left:localhost"]},
    "other": {"scopes": ["post"], "rooms": [OPS]},
    "nowhere": {"scopes": ["post"]},
    "chat": {"scopes": ["chat"]},
    "local": {"scopes": ["chat"], "models": ["default", "local"]},
    "thrifty": {"scopes": ["chat"], "daily_tokens": 10},
    "slow": {"scopes": ["chat"], "turns_per_minute": 1},
    "metrics": {"scopes": ["metrics"]},
}
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
async def app(api_client, model, tmp_path, cleanup):
    settings = Settings(
        matrix={"user_id": BOT, "password": "unused"},
        access={"operators": ["@me:localhost"]},
        storage={"dir": tmp_path, "vault": tmp_path / "vault"},
        models={
            "default": model.table(retries=1, fallback="local"),
            "local": model.table(name="kept-local", rooms=["!family:localhost"]),
        },
        personas={"tutor": {"system_prompt": "You teach fractions."}},
        limits={"waiting_messages": 3},
        http={
            **api_client.table,
            "tokens": {name: {"token": name, **rest} for name, rest in TOKENS.items()},
        },
    )
    clock, enter = Clock(), cleanup.enter_async_context
    db = await SqliteDatabase.open(tmp_path, clock)
    cleanup.push_async_callback(db.close)
    app = await enter(open_app(settings, db, clock, Health(clock)))
    await enter(serve_http(app, None))
    cleanup.push_async_callback(app.runtime.close)
    joined = {"membership": "join"}
    await db.write(lambda tx: rooms.put_state(tx, OPS, "m.room.member", BOT, BOT, joined))
    return app


@pytest.fixture
def api(api_client, app):
    return api_client


@pytest.fixture
def sdk(api, cleanup):
    def connect(token):
        client = openai.AsyncOpenAI(base_url=f"{api.url}/v1", api_key=token, max_retries=0)
        cleanup.push_async_callback(client.close)
        return client

    return connect


async def test_every_route_admits_only_its_own_scope(api):
    scope_of = {"/metrics": "metrics", "/v1/models": "chat", "/v1/chat/completions": "chat"}
    scope_of |= {f"/api/v{n}/rooms/{{room}}/messages": "post" for n in (1, 2)}
    paths = (await api.get("/openapi.json"))["paths"]
    assert scope_of.keys() < paths.keys()
    for path, methods in paths.items():
        url = re.sub(r"\{\w+\}", OPS, path)
        for method in methods:
            for token in (None, "wrong", "post", "chat", "metrics", TOKEN):
                async with api.request(method.upper(), url, token=token) as response:
                    refusal = response.status if response.status in (401, 403) else None
                if path in ("/healthz", "/readyz") or token in (TOKEN, scope_of.get(path, TOKEN)):
                    expected = None
                else:
                    expected = 401 if token in (None, "wrong") else 403
                assert refusal == expected, (method, path, token)


async def post(api, token="post", room=OPS, key=None, **body):
    headers = {"Idempotency-Key": key} if key else {}
    path = f"rooms/{room}/messages"
    return await api.call("POST", path, token=token, headers=headers, json=body)


async def test_a_token_posts_only_in_its_rooms_and_bad_input_names_the_field(api, app):
    assert (await post(api, "nowhere", text="Hi"))[0] == 403
    assert (await post(api, room="!private:localhost", text="Hi"))[0] == 403
    assert (await post(api, room="!left:localhost", text="Hi"))[0] == 404
    for field, body in [
        ("text", {}),
        ("text", {"text": " "}),
        ("ask", {"text": "Hi", "ask": "yes"}),
        ("thread", {"text": "Hi", "thread": "$a\rb"}),
        ("txt", {"txt": "Hi"}),
    ]:
        status, answer = await post(api, **body)
        assert status == 400 and field in answer["error"]["message"]
    assert await app.db.read(outbox.lanes) == await app.db.read(queue.lanes) == []


async def test_an_idempotency_key_belongs_to_one_token_and_one_message(api, app):
    first = await post(api, key="build-7", text="Passed")
    assert first[0] == 200 and await post(api, key="build-7", text="Passed") == first
    assert (await post(api, key="build-7", text="Failed"))[0] == 409
    assert await app.db.read(lambda tx: outbox.count_unsent(tx, OPS)) == 1
    await post(api, "other", key="build-7", text="Passed")
    await post(api, text="Passed")
    assert await app.db.read(lambda tx: outbox.count_unsent(tx, OPS)) == 3
    status, answer = await post(api, text="One too many")
    assert status == 429 and "waiting_messages" in answer["error"]["message"]


async def test_the_sdk_holds_a_conversation_that_is_not_kept(sdk, app, model):
    client = sdk("chat")
    assert [each.id for each in (await client.models.list()).data] == ["default", "tutor"]
    Image.new("RGB", (8, 8)).save(picture := io.BytesIO(), "PNG")
    url = f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
    parts = [{"type": "text", "text": "When?"}, {"type": "image_url", "image_url": {"url": url}}]
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "We leave on Friday"},
        {"role": "assistant", "content": "Noted."},
        {"role": "user", "content": parts},
    ]
    model.script(Reply("On Friday.", usage=(30, 4)))
    answer = await client.chat.completions.create(model="tutor", messages=messages, temperature=0)
    assert (answer.choices[0].message.content, answer.usage.total_tokens) == ("On Friday.", 34)
    request = model.last_request
    assert request.system.startswith("You teach fractions.\n\nBe brief.")
    assert [role for role, _ in request.dialogue] == ["user", "assistant", "user"]
    assert len(request.images) == 1 and not request.tools

    assert await app.db.read(lambda tx: tx.all("SELECT * FROM messages")) == []
    await app.db.write(lambda tx: temporary_sessions.prune(tx, tx.now + 1))
    for table in ("sessions", "runs", "chunks", "images"):
        assert await app.db.read(lambda tx, table=table: tx.all(f"SELECT * FROM {table}")) == []


async def test_the_sdk_gets_a_stream_as_the_model_writes(sdk, model):
    model.script(Reply("One, ", gate := Gate(), "two.", usage=(7, 3)))
    stream = await sdk("chat").chat.completions.create(
        model="default", messages=HELLO, stream=True, stream_options={"include_usage": True}
    )
    chunks = [await anext(stream)]
    gate.open()
    chunks += [chunk async for chunk in stream]
    assert "".join(c.choices[0].delta.content or "" for c in chunks[:-1]) == "One, two."
    assert (chunks[-2].choices[0].finish_reason, chunks[-1].usage.total_tokens) == ("stop", 10)


async def test_a_stream_whose_answer_begins_again_ends_with_an_error(sdk, model):
    model.script(Reply("First try", gate := Gate(), Cut()), "Second try")
    stream = await sdk("chat").chat.completions.create(model="default", messages=HELLO, stream=True)
    assert (await anext(stream)).choices[0].delta.content == "First try"
    gate.open()
    with pytest.raises(openai.APIError, match="began its answer again"):
        await anext(stream)


async def test_a_client_that_leaves_stops_the_model(sdk, model):
    model.script(Reply("Once upon", Gate(), " a time"))
    stream = await sdk("chat").chat.completions.create(model="default", messages=HELLO, stream=True)
    async with aclosing(aiter(stream)) as chunks:
        await anext(chunks)
    await stream.close()
    await eventually(lambda: model.in_flight == 0)


async def test_a_fallback_answers_only_if_the_token_may_use_it(sdk, model):
    model.default = lambda request: "Local." if request.model == "kept-local" else Fail(500)
    ask = {"model": "default", "messages": HELLO}
    refused, answered = await asyncio.gather(
        sdk("chat").chat.completions.create(**ask, stream=True),
        sdk("local").chat.completions.create(**ask),
        return_exceptions=True,
    )
    assert isinstance(refused, openai.InternalServerError) and refused.code == "run_failed"
    assert answered.choices[0].message.content.startswith("Local.")
    assert [request.model for request in model.requests].count("kept-local") == 1


async def test_budgets_and_rates_hold_for_each_token(sdk):
    for token, code in [("thrifty", "insufficient_quota"), ("slow", "rate_limited")]:
        await sdk(token).chat.completions.create(model="default", messages=HELLO)
        with pytest.raises(openai.RateLimitError) as caught:
            await sdk(token).chat.completions.create(model="default", messages=HELLO)
        assert caught.value.code == code and f"http.tokens.{token}." in caught.value.message


async def test_the_sdk_understands_each_refusal(sdk, model):
    def asking(content):
        return {"messages": [{"role": "user", "content": content}]}

    def picture(url):
        return asking([{"type": "image_url", "image_url": {"url": url}}])

    tool = {"type": "function", "function": {"name": "weather"}}
    for status, param, changes in [
        (404, "model", {"model": "gpt"}),
        (403, "model", {"model": "local"}),
        (400, "tools", {"tools": [tool]}),
        (400, "n", {"n": 2}),
        (400, "messages", {"messages": []}),
        (400, "messages", {"messages": [*HELLO, {"role": "assistant", "content": "Hi"}]}),
        (400, "messages.0.role", {"messages": [{"role": "tool", "content": "Hi"}]}),
        (400, "messages", asking("word " * 100_000)),
        (400, "messages.0.content", picture("http://127.0.0.1:1/cat.png")),
        (400, "messages.0.content", picture("data:image/png;base64,AAAA")),
    ]:
        with pytest.raises(openai.APIStatusError) as caught:
            await sdk("chat").chat.completions.create(
                **{"model": "default", "messages": HELLO, **changes}
            )
        assert (caught.value.status_code, caught.value.param) == (status, param)
    with pytest.raises(openai.AuthenticationError) as caught:
        await sdk("wrong").models.list()
    assert caught.value.type == "invalid_request_error" and not model.requests
