"""A scripted model server that speaks Anthropic's, Ollama's and OpenAI's protocols.

async with ScriptedModel() as model:                  # or the `model` fixture
    config["models"]["default"] = model.table("anthropic")
    model.script("Hello", Reply("One. ", gate := Gate(), "Two."), Fail(429, retry_after=1))
    ...
    assert "Friday" in model.last_request.text
"""

import asyncio
import inspect
import time
from collections import deque
from dataclasses import dataclass, field
from functools import partial

import pytest
from aiohttp import web

from tests.support.model_profiles import PROFILES, profile_for
from tests.support.model_requests import Rejected, Request, read, require
from tests.support.model_responses import read_responses
from tests.support.model_script import Call, Cut, Fail, Gate, Reply, Think
from tests.support.model_streams import STREAMS
from tests.support.waiting import DEADLINE

__all__ = ["PROVIDERS", "Call", "Cut", "Fail", "Gate", "Reply", "Request", "ScriptedModel", "Think"]

PROVIDERS = ("anthropic", "ollama", "openai")


@dataclass
class Transcription:
    filename: str
    data: bytes = field(repr=False)
    fields: dict


def echo(request):
    """The default answer: the tools' results if there are any, else the last user message."""
    if request.results:
        return "Tools said: " + " | ".join(result.text[:200] for result in request.results)
    return f"You said: {request.question[-500:]}"


class ScriptedModel:
    def __init__(self):
        self.requests: list[Request] = []
        self.rejections: list[str] = []
        """Why each request that a real server would refuse was refused."""
        self.default = echo
        """What answers once the script has run out: anything that `script` takes."""
        self.in_flight = 0
        self.most_in_flight = 0
        self.unknown_models = set()
        # What Ollama's /api/show reports, and how often it was asked.
        self.capabilities = ["completion", "tools", "vision", "thinking"]
        self.context_length = 131072
        self.shows = 0
        self.transcript = "This is a voice message."
        """What /v1/audio/transcriptions answers: text, or a Fail."""
        self.transcriptions: list[Transcription] = []
        self.port = 0
        self._script = deque()
        self._changed = asyncio.Event()
        self._runner = None

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *_):
        await self.stop()

    async def start(self):
        """After `stop`, starts again on the same port."""
        app = web.Application(client_max_size=64 * 2**20)
        app.router.add_post("/v1/messages", partial(self._chat, "anthropic"))
        app.router.add_post("/v1/chat/completions", partial(self._chat, "openai"))
        app.router.add_post("/v1/responses", partial(self._chat, "responses"))
        app.router.add_post("/api/chat", partial(self._chat, "ollama"))
        app.router.add_post("/api/show", self._show)
        app.router.add_get("/api/tags", self._tags)
        app.router.add_post("/v1/audio/transcriptions", self._transcribe)
        self._runner = web.AppRunner(
            app, handler_cancellation=True, access_log=None, shutdown_timeout=0.05
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=1024).start()
        self.port = self._runner.addresses[0][1]

    async def stop(self):
        if self._runner:
            runner, self._runner = self._runner, None
            await runner.cleanup()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def table(self, provider="ollama", **settings):
        """A `[models.NAME]` table that points at this server. `provider` may be "responses" too."""
        if provider == "responses":
            return self.table("openai", api="responses", **settings)
        base_url = f"{self.url}/v1" if provider == "openai" else self.url
        key = {} if provider == "ollama" else {"api_key": "dummy-key"}
        return {"provider": provider, "name": "scripted", "base_url": base_url, **key, **settings}

    def profile_table(self, service, **settings):
        """A table for a model that follows the rules of one service in `model_profiles`."""
        return self.table(PROFILES[service].protocol, name=PROFILES[service].model, **settings)

    def clear_script(self):
        self._script.clear()

    def script(self, *replies):
        """Queue one reply for each coming request.

        A reply is a Reply, one step of one (text, Call, Fail…), or a function of the Request,
        async or not, that returns either. A Gate alone holds the default answer.
        """
        self._script.extend(replies)

    @property
    def last_request(self):
        return self.requests[-1]

    async def until(self, condition, timeout=DEADLINE):
        """Wait for `condition()`, which is tried whenever a request begins or ends."""
        try:
            async with asyncio.timeout(timeout):
                while not (value := condition()):
                    self._changed.clear()
                    await self._changed.wait()
        except TimeoutError:
            state = f"{len(self.requests)} requests, {self.in_flight} in flight"
            raise TimeoutError(f"the model saw {state}; it refused {self.rejections}") from None
        return value

    async def request(self, containing="", timeout=DEADLINE):
        """Wait for the first request, past or coming, whose last user message has this text."""
        return await self.until(
            lambda: next((r for r in self.requests if containing in r.question), None), timeout
        )

    async def _chat(self, provider, http):
        try:
            reader = read_responses if provider == "responses" else None
            request = read(provider, await http.read(), http.headers, reader)
            profile_for(request).check(request)
            require(request.model not in self.unknown_models, "model not found", 404)
            require(request.body.get("stream", provider == "ollama"), "only streams are scripted")
            if provider == "ollama":
                for key, capability in [("tools", "tools"), ("think", "thinking")]:
                    able = capability in self.capabilities or not request.body.get(key)
                    require(able, f"{request.model} does not support {capability}")
        except Rejected as rejection:
            self.rejections.append(str(rejection))
            self._changed.set()
            return _error(provider, Fail(rejection.status, str(rejection)))
        self.requests.append(request)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        self._changed.set()
        try:
            response = await self._play(http, request, await self._reply(request))
            request.finished = True
            return response
        except ConnectionError:
            return web.Response()
        finally:
            request.disconnected = not request.finished
            self.in_flight -= 1
            self._changed.set()

    async def _reply(self, request):
        reply = self._script.popleft() if self._script else self.default
        if callable(reply):
            reply = reply(request)
        if inspect.isawaitable(reply):
            reply = await reply
        if isinstance(reply, Gate):
            return Reply(reply, echo(request))
        return reply if isinstance(reply, Reply) else Reply(reply)

    async def _play(self, http, request, reply):
        written = sum(len(step) for step in reply.steps if isinstance(step, str))
        prompt, completion = reply.usage or (len(request.text) // 4 + 1, written // 4 + 1)
        stream_type = profile_for(request).stream or STREAMS[request.provider]
        stream = stream_type(request, prompt, reply.cached)
        stream.cache_written = reply.cache_written
        response = web.StreamResponse(headers={"Content-Type": stream.content_type})

        async def send(text):
            if not response.prepared:
                await response.prepare(http)
                text = stream.start() + text
            request.last_sent = time.monotonic()
            await response.write(text.encode())

        for step in reply.steps:
            if reply.pace and response.prepared:
                await asyncio.sleep(reply.pace)
            match step:
                case Gate():
                    await step.hold()
                case Think():
                    await send(stream.think(step.text))
                case Call():
                    await send(stream.call(step))
                case Fail() if not response.prepared:
                    return _error(request.provider, step)
                case Fail():
                    await send(stream.fail(step.status, step.message))
                    return response
                case Cut():
                    if step.clean:
                        await send("")
                    else:
                        http.transport.close()
                    return response
                case _:
                    await send(stream.text(step))
        await send(stream.end(reply.finish, completion))
        return response

    async def _show(self, http):
        name = (await http.json())["model"]
        self.shows += 1
        if name in self.unknown_models:
            return _error("ollama", Fail(404, f"model '{name}' not found"))
        info = {"general.architecture": "llama", "llama.context_length": self.context_length}
        return web.json_response({"model_info": info, "capabilities": self.capabilities})

    async def _tags(self, http):
        listed = {"name": "scripted:latest", "model": "scripted:latest", "size": 1}
        return web.json_response({"models": [listed]})

    async def _transcribe(self, http):
        form = dict(await http.post())
        upload = form.pop("file", None)
        if not isinstance(upload, web.FileField) or "model" not in form:
            return _error("openai", Fail(400, "file and model are required"))
        with upload.file as audio:
            self.transcriptions.append(Transcription(upload.filename, audio.read(), form))
        self._changed.set()
        if isinstance(self.transcript, Fail):
            return _error("openai", self.transcript)
        if form.get("response_format") == "text":
            return web.Response(text=self.transcript)
        return web.json_response({"text": self.transcript})


def _error(provider, failure):
    headers = {} if failure.retry_after is None else {"Retry-After": str(failure.retry_after)}
    body = STREAMS[provider].error(failure.status, failure.message)
    return web.json_response(body, status=failure.status, headers=headers)


@pytest.fixture
async def model():
    async with ScriptedModel() as server:
        yield server
