"""What the hosted services really send, through the real runtime, registry and SDKs.

The services cannot run here. Their streams and error texts are imitated from their SDKs' types
and from reports in public bug trackers.
"""

import asyncio
import inspect
import json
import re
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from cornbot.cli.diagnostics.models import try_model
from cornbot.core.clock import Clock
from cornbot.core.errors import ModelError
from cornbot.core.executor_types import Tool, ToolResult
from cornbot.db import run_log, sessions, usage
from cornbot.db.sqlite import SqliteDatabase
from cornbot.providers.registry import ExecutorRegistry
from cornbot.runtime.one_shot import OneShotPrompt
from tests.runtime.harness import KEY, Harness
from tests.support.features import OfferedTools
from tests.support.model import Call
from tests.support.model_streams import STREAMS
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
USE_RESPONSES = (
    "Function tools with reasoning_effort are not supported for gpt-6-luna in /v1/chat/completions."
    " To use function tools, use /v1/responses or set reasoning_effort to 'none'."
)
PROTOCOLS = {
    "/v1/messages": "anthropic",
    "/v1/chat/completions": "openai",
    "/v1/responses": "responses",
}


def error(status, message, **fields):
    return web.json_response({"error": {"message": message, **fields}}, status=status)


def chunk(**fields):
    return f"data: {json.dumps(fields)}\n\n"


def delta(**fields):
    return chunk(choices=[{"index": 0, "delta": fields}])


def answer(request, text="Fine."):
    return request.stream.start() + request.stream.text(text) + request.stream.end("stop", 5)


class Service:
    """A server whose `reply(request)` gives an error, a whole stream, or an async generator."""

    def __init__(self, db):
        self.db, self.requests, self.reply = db, [], answer
        self.model_info = None
        self.input_tokens = 100
        self.harness = self.registry = None
        app = web.Application()
        app.router.add_post("/{path:.*}", self._post)
        app.router.add_get("/v1/models/{name}", self._model_info)
        self.server = TestServer(app, handler_cancellation=True)

    def table(self, provider, **settings):
        url = str(self.server.make_url("/v1" if provider == "openai" else ""))
        table = {"provider": provider, "name": "main", "base_url": url, "api_key": "dummy-key"}
        return table | {"retries": 0} | settings

    def configure(self, default, limits=None, **models):
        async def run(call):
            return ToolResult("Sunny")

        tool = Tool("weather", "", {"type": "object", "properties": {}}, run)

        self.harness = Harness(self.db, models={"default": default, **models}, limits=limits or {})
        self.registry = ExecutorRegistry(self.harness.env.settings, Clock())
        self.harness.ready = self.registry.ready
        self.harness.env.features.add(OfferedTools(lambda: [tool]))

    async def ask(self, text="Hi"):
        return await self.harness.start(text).ended()

    async def check(self):
        return await try_model(self.harness.env.settings.current, "default", Clock())

    async def tokens_spent(self):
        return await self.db.read(lambda tx: usage.spent(tx, model="default").tokens)

    async def _model_info(self, http):
        if isinstance(self.model_info, int):
            return error(self.model_info, "Overloaded")
        return web.json_response(self.model_info) if self.model_info else error(404, "Not found")

    async def _post(self, http):
        body = await http.json()
        request = SimpleNamespace(path=http.path, body=body, model=body["model"])
        request.stream = STREAMS[PROTOCOLS[http.path]](request, self.input_tokens, 0)
        self.requests.append(request)
        reply = self.reply(request)
        if isinstance(reply, str):
            return web.Response(text=reply, content_type="text/event-stream")
        if not inspect.isasyncgen(reply):
            return reply
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(http)
        async for piece in reply:
            await response.write(piece.encode())
        return response


@pytest.fixture
async def service(tmp_path):
    db = await SqliteDatabase.open(tmp_path, Clock())
    await db.write(lambda tx: sessions.ensure(tx, KEY))
    service = Service(db)
    async with service.server:
        yield service
        await service.harness.runtime.close()
        await service.registry.close()
    await db.close()


@pytest.fixture
def openai_itself(service, monkeypatch):
    """A model without base_url, which the SDK's own variable sends to the local server."""
    monkeypatch.setenv("OPENAI_BASE_URL", str(service.server.make_url("/v1")))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return service.table("openai", base_url=None)


def reasoning_model(request):
    is_chat = request.path == "/v1/chat/completions"
    if is_chat and "tools" in request.body and request.body.get("reasoning_effort") != "none":
        return error(400, USE_RESPONSES)
    return answer(request)


async def test_openai_itself_is_asked_through_responses(service, openai_itself):
    service.reply = reasoning_model
    service.configure(openai_itself)
    run = await service.ask()
    assert (run.error, run.output) == (None, "Fine.")
    [request] = service.requests
    assert (request.path, request.body["store"]) == ("/v1/responses", False)
    assert request.body["tools"][0]["name"] == "weather"


async def test_a_model_without_the_responses_api_stays_on_chat(service, openai_itself):
    refusal = "The requested model 'main' is not supported with the Responses API."
    service.reply = lambda r: error(400, refusal) if r.path == "/v1/responses" else answer(r)
    service.configure(openai_itself)
    assert [(await service.ask()).output for _ in range(2)] == ["Fine.", "Fine."]
    assert [PROTOCOLS[r.path] for r in service.requests] == ["responses", "openai", "openai"]


async def test_elsewhere_reasoning_is_turned_off_and_the_tools_are_kept(service):
    service.reply = reasoning_model
    service.configure(service.table("openai", options={"reasoning_effort": "high"}))
    for _ in range(2):
        run = await service.ask()
        assert (run.error, run.output) == (None, "Fine.")
    assert [r.body["reasoning_effort"] for r in service.requests] == ["high", "none", "none"]
    assert all(request.body["tools"] for request in service.requests)


async def test_doctor_fails_a_model_that_refuses_only_real_turns(service):
    service.reply = lambda r: error(400, USE_RESPONSES) if "tools" in r.body else answer(r)
    service.configure(service.table("openai"))
    finding = await service.check()
    assert finding.status == "FAIL"
    assert 'set api = "responses" in [models.default]' in finding.text
    assert service.requests[0].body["messages"][0]["role"] == "system"


async def test_openrouters_reasoning_goes_back_in_whole_blocks(service):
    text = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    sealed = [{"type": "reasoning.encrypted", "id": n, "data": n, "index": 0} for n in "ab"]
    fragments = [
        text | {"text": "Let me ", "signature": None},
        text | {"text": "look."},
        text | {"signature": "first"},
        text | {"index": 1, "text": "Again.", "signature": "second"},
        *sealed,
    ]
    whole = [text | {"text": "Let me look.", "signature": "first"}, *fragments[3:]]

    def reply(request):
        if request.body["messages"][-1]["role"] == "user":
            thoughts = "".join(delta(reasoning_details=[fragment]) for fragment in fragments)
            return thoughts + request.stream.call(Call("weather")) + request.stream.end("tools", 5)
        return answer(request)

    service.reply = reply
    service.configure(service.table("openai"))
    assert (await service.ask()).output == "Fine."
    assert service.requests[1].body["messages"][-2]["reasoning_details"] == whole


async def test_an_error_that_openrouter_relays_is_shown_and_acted_on(service):
    def relayed(message):
        raw = json.dumps({"type": "error", "error": {"message": message}})
        return {"message": "Provider returned error", "code": 400, "metadata": {"raw": raw}}

    service.configure(service.table("openai"))
    service.reply = lambda _: error(400, **relayed("top_k must be positive"))
    assert "top_k must be positive" in (await service.ask()).error
    service.reply = lambda _: chunk(error=relayed("top_p is too high"))
    assert "top_p is too high" in (await service.ask()).error
    refusal = relayed("This model does not support tools")
    service.reply = lambda r: error(400, **refusal) if "tools" in r.body else answer(r)
    assert (await service.ask()).output.startswith("Fine.")


@pytest.mark.parametrize("ending", ["stopped", "broken"])
@pytest.mark.parametrize(("provider", "least"), [("anthropic", 50_200), ("openai", 500)])
async def test_the_tokens_of_an_unfinished_answer_count(service, provider, least, ending):
    async def reply(request):
        yield request.stream.start() + request.stream.text("word " * 200)
        if ending == "stopped":
            await asyncio.Event().wait()

    async def has_text():
        lines = await service.db.read(lambda tx: run_log.after(tx, run_id, -1))
        return any(line.event_type == "text.delta" for line in lines)

    service.reply, service.input_tokens = reply, 50_000
    service.configure(service.table(provider))
    run = service.harness.start("more " * 300, run_id=(run_id := "run_1"))
    if ending == "stopped":
        await eventually(has_text)
        await service.harness.cancel(run_id)
    ended = await run.ended()
    assert ended.status == {"stopped": "cancelled", "broken": "failed"}[ending]
    assert least <= await service.tokens_spent() <= least + 1000
    assert ended.usage["total_tokens"] == await service.tokens_spent()


async def test_a_broken_summary_counts_and_a_refused_one_is_free(service):
    service.input_tokens = 50_000
    service.configure(service.table("anthropic"))
    for reply, tokens in [(lambda _: error(529, "Busy"), 0), (lambda r: r.stream.start(), 50_001)]:
        service.reply = reply
        with pytest.raises(ModelError):
            await OneShotPrompt(service.harness.env).ask(
                "default", "", "Sum up", user=None, room=None
            )
        assert await service.tokens_spent() == tokens


async def test_reasoning_that_is_only_in_the_total_counts(service):
    counts = {"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 9105}
    service.reply = lambda _: delta(content="Fine.") + chunk(choices=[], usage=counts)
    service.configure(service.table("openai"))
    await service.ask()
    assert await service.tokens_spent() == 9105


@pytest.mark.parametrize(
    ("provider", "ping"),
    [("anthropic", 'event: ping\ndata: {"type": "ping"}\n\n'), ("openai", ": PROCESSING\n\n")],
    ids=["anthropic", "openrouter"],
)
async def test_a_model_that_sends_only_pings_is_not_silent(service, provider, ping):
    async def reply(request, pings):
        yield request.stream.start()
        for _ in range(30):
            await asyncio.sleep(0.05)
            yield pings
        yield request.stream.text("Fine.") + request.stream.end("stop", 5)

    service.configure(service.table(provider), limits={"model_silence_s": 1})
    service.reply = lambda request: reply(request, ping)
    run = await service.ask()
    assert (run.error, run.output) == (None, "Fine.")
    service.reply = lambda request: reply(request, "")
    assert "said nothing" in (await service.ask()).error


@pytest.mark.parametrize(
    ("settings", "max_tokens", "context"),
    [
        ({}, 128_000, 328_000),
        ({"max_output_tokens": 900, "context_tokens": 50_000}, 900, 50_000),
        ({"options": {"max_tokens": 700}}, 700, 200_700),
    ],
)
async def test_claudes_limits_come_from_the_models_api(service, settings, max_tokens, context):
    service.model_info = {"type": "model", "max_tokens": 128_000, "max_input_tokens": 1_000_000}
    service.configure(service.table("anthropic", **settings))
    await service.ask()
    assert service.requests[0].body["max_tokens"] == max_tokens
    assert (await service.registry.ready("default")).context_tokens == context


async def test_a_models_api_that_is_down_is_asked_again_later(service, monkeypatch):
    service.model_info = 529
    service.configure(service.table("anthropic"))
    await service.ask()
    service.model_info = {"max_tokens": 64_000, "max_input_tokens": 200_000}
    await service.ask()
    monotonic = Clock.monotonic
    monkeypatch.setattr(Clock, "monotonic", lambda clock: monotonic(clock) + 61)
    await service.ask()
    assert [request.body["max_tokens"] for request in service.requests] == [8192, 8192, 64_000]


async def test_a_refusal_names_its_real_cause_and_never_the_key(service):
    service.configure(service.table("openai", options={"temperature": 0.7}))
    for status, message, expected in [
        (
            403,
            "Project `p` does not have access to model `main`",
            "allowed to use.*not have access",
        ),
        (403, "Country not supported for sk-pro****wxyz or dummy-key", "Country not supported"),
        (400, "API key not valid. Please pass a valid API key.", "turned down the API key"),
        (400, "Unsupported parameter: 'temperature'", "remove models.default.options.temperature"),
        (429, "You exceeded your current quota. Please retry in 3s.", "rate limit"),
        (429, "You exceeded your current quota, please check your plan", "run out of credit"),
    ]:
        service.reply = lambda _, status=status, message=message: error(status, message)
        failure = (await service.ask()).error
        assert re.search(expected, failure)
        assert not re.search("dummy-key|wxyz", failure)


async def test_a_request_over_the_tokens_per_minute_is_shortened(service):
    def reply(request):
        size = len(json.dumps(request.body["messages"])) // 4
        message = (
            f"Request too large for main on tokens per min (TPM): Limit 900, Requested {size}."
        )
        return error(429, message) if size > 900 else answer(request)

    service.configure(service.table("openai"))
    for _ in range(12):
        await service.ask("long " * 500)
    service.reply = reply
    run = await service.ask("And now?")
    assert (run.error, run.output) == (None, "Fine.")
    assert service.requests[-1].body["messages"][-1]["content"] == "And now?"
    assert "in one minute" in (await service.ask("long " * 1000)).error


@pytest.mark.parametrize(
    ("provider", "status", "message"),
    [
        ("anthropic", 400, "Your credit balance is too low to access the Anthropic API."),
        ("anthropic", 400, "You have reached your specified API usage limits."),
        ("openai", 402, "This request requires more credits, or fewer max_tokens."),
        ("openai", 429, "You exceeded your current quota, please check your plan and billing."),
    ],
)
async def test_an_empty_account_goes_straight_to_the_fallback(service, provider, status, message):
    service.reply = lambda r: error(status, message) if r.model == "main" else answer(r)
    paid = service.table(provider, retries=1, fallback="spare")
    service.configure(paid, spare=service.table(provider, name="spare"))
    run = await service.ask()
    assert (run.error, run.output[:5]) == (None, "Fine.")
    assert [request.model for request in service.requests] == ["main", "spare"]


async def test_gemma_at_google_answers_without_tools_or_a_system_message(service):
    def reply(request):
        if "tools" in request.body:
            message = "Function calling is not enabled for models/gemma-3-27b-it"
        elif request.body["messages"][0]["role"] == "system":
            message = "Developer instruction is not enabled for models/gemma-3-27b-it"
        else:
            return answer(request)
        return web.json_response([{"error": {"code": 400, "message": message}}], status=400)

    service.reply = reply
    service.configure(service.table("openai"))
    run = await service.ask()
    assert (run.error, run.output[:5]) == (None, "Fine.")
    assert "cannot use tools" in run.output
    assert re.fullmatch(r"(?s)You are .*Hi", service.requests[-1].body["messages"][0]["content"])
    finding = await service.check()
    assert (finding.status, "cannot use tools" in finding.text) == ("warn", True)


def test_the_examples_name_current_models_and_options():
    from anthropic.types import Model
    from openai.types import AudioModel, ChatModel, audio_model

    listed = {*get_args(get_args(Model)[0]), *get_args(ChatModel), *get_args(AudioModel)}
    deprecated = inspect.getsource(audio_model).partition("Deprecated values")[2]
    files = [ROOT / "config.example.toml", *ROOT.glob("docs/*.md"), *ROOT.glob("README.md")]
    text = "\n".join(file.read_text() for file in files)
    names = set(re.findall(r"[\"`]((?:claude-[a-z]+-\d|gpt-(?!oss)|whisper-\d)[\w.-]*)", text))
    names = {name for name in names if not re.search("tts|image", name)}
    assert names
    assert not {name for name in names if name not in listed or f'"{name}"' in deprecated}
    assert "temperature =" not in text
