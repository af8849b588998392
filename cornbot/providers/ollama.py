"""The provider for Ollama's own chat API.

The requests are made with aiohttp, which the Matrix client has loaded already. Ollama's SDK strips
nested tool schemas, lacks `truncate`, and drops the headers of an error.
"""

import base64
import json
import os
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from yarl import URL

from cornbot.core.clock import Clock
from cornbot.core.errors import ConfigError, ModelError
from cornbot.core.executor_types import Model
from cornbot.core.ids import Json
from cornbot.providers import errors
from cornbot.providers.conversation_format import Question
from cornbot.providers.interface import (
    CONNECT_TIMEOUT_S,
    KEEP_ALIVE_S,
    Abilities,
    Delta,
    Output,
    Prompt,
    RawCall,
    is_remote,
)
from cornbot.providers.prompt_normalization import sendable_json
from cornbot.providers.tool_schemas import function_tools

DEFAULT_CONTEXT_TOKENS = 16_384
_SHOW_TIMEOUT_S = 30.0


def ollama_url(host: str) -> str:
    """$OLLAMA_HOST as a URL. People write it as a host, host:port, :port or URL."""
    if "://" in host:
        return host.rstrip("/")
    try:
        address = urlsplit(f"//{host.strip()}")
        name, port = address.hostname, address.port or 11434
    except ValueError:
        raise ConfigError(f"OLLAMA_HOST={host} is not a host, host:port or URL.") from None
    if name in (None, "0.0.0.0", "::"):
        name = "127.0.0.1"
    origin = f"http://[{name}]:{port}" if ":" in str(name) else f"http://{name}:{port}"
    return origin + address.path.rstrip("/")


class Connection:
    def __init__(self, model: Model, clock: Clock) -> None:
        self._clock = clock
        self._url = URL(model.base_url or ollama_url(os.environ.get("OLLAMA_HOST", "")))
        self._uses_proxy = model.base_url is not None and is_remote(model.base_url)
        self._headers = {"Content-Type": "application/json", "User-Agent": "cornbot"}
        # A user and password in the URL use the Authorization header too, and override the key.
        if model.api_key and self._url.user is None:
            self._headers["Authorization"] = f"Bearer {model.api_key}"

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """Created on first use, because the constructor runs outside the event loop."""
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_S),
            headers=self._headers,
            trust_env=self._uses_proxy,
        )

    async def describe(self, model: Model) -> Abilities:
        wanted = model.context_tokens or model.options.get("num_ctx") or DEFAULT_CONTEXT_TOKENS
        async with self._post(model, "show", {"model": model.name}, _SHOW_TIMEOUT_S) as response:
            # A proxy may forward only /api/chat. Ollama's own errors are JSON.
            if response.status in (404, 405, 501) and not await _error_body(response):
                details = {}
            elif response.ok:
                details = json.loads(await response.read())
            else:
                raise await self._rejection(model, response)
            info = details.get("model_info") or {}
            limits = [n for key, n in info.items() if key.partition(".")[2] == "context_length"]
            # An old server lists no capabilities, so assume them until a request is refused.
            capabilities = details.get("capabilities") or ("tools", "vision")
            return Abilities(
                min([wanted, *limits]),
                vision="vision" in capabilities,
                tools="tools" in capabilities,
            )

    async def stream(self, prompt: Prompt, output: Output) -> AsyncGenerator[Delta, None]:
        async with self._post(prompt.model, "chat", _body(prompt), None) as response:
            if not response.ok:
                raise await self._rejection(prompt.model, response)
            async for line in _json_lines(response):
                if error := line.get("error"):
                    raise errors.rejected(prompt.model, 500, {"error": error})
                yield _read_line(line, output)

    async def close(self) -> None:
        await self._session.close()

    @asynccontextmanager
    async def _post(
        self, model: Model, endpoint: str, body: Json, timeout_s: float | None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yield the response. Any failure, also while it is being read, becomes a ModelError."""
        url, data = self._url / "api" / endpoint, sendable_json(body)
        timeout = aiohttp.ClientTimeout(total=timeout_s, connect=CONNECT_TIMEOUT_S)
        response = None
        try:
            async with self._session.post(url, data=data, timeout=timeout) as response:
                yield response
        except aiohttp.ClientResponseError:
            raise errors.garbled(model) from None
        except (aiohttp.ClientError, ConnectionError, TimeoutError):
            failure = errors.unreachable if response is None else errors.broke_off
            raise failure(model) from None
        except errors.GARBLED:
            raise errors.garbled(model) from None

    async def _rejection(self, model: Model, response: aiohttp.ClientResponse) -> ModelError:
        wait = errors.retry_after(response.headers, self._clock)
        return errors.rejected(model, response.status, await _error_body(response), wait)


async def _error_body(response: aiohttp.ClientResponse) -> object:
    try:
        return json.loads(await response.read())
    except ValueError:
        return None


async def _json_lines(response: aiohttp.ClientResponse) -> AsyncIterator[Json]:
    """Yield each line of the response as JSON.

    aiohttp's `readline` is not used, because it limits a line's length and one line may hold a
    whole tool call.
    """
    pending = b""
    async for data in response.content.iter_any():
        *lines, pending = (pending + data).split(b"\n")
        for line in lines:
            yield json.loads(line.decode(errors="replace"))
    if pending:
        yield json.loads(pending.decode(errors="replace"))


def _read_line(line: Json, output: Output) -> Delta:
    message = line.get("message") or {}
    if thought := message.get("thinking"):
        output.reasoning["thinking"] = output.reasoning.get("thinking", "") + thought
    for call in message.get("tool_calls") or ():
        arguments = call["function"].get("arguments") or {}
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        output.calls.append(RawCall(str(call.get("id") or ""), str(call["function"]["name"]), text))
    if line.get("done"):
        output.finish = "length" if line.get("done_reason") == "length" else "stop"
        output.prompt_tokens = int(line.get("prompt_eval_count") or 0)
        output.completion_tokens = int(line.get("eval_count") or 0)
    return Delta("" + (message.get("content") or ""), thinking=bool(thought))


def _body(prompt: Prompt) -> Json:
    model = prompt.model
    options = {**model.options, "num_ctx": model.context_tokens}
    if model.max_output_tokens:
        options["num_predict"] = model.max_output_tokens
    body: dict[str, Any] = {key: options.pop(key) for key in ("think", "format") if key in options}
    body |= {
        "model": model.name,
        "messages": list(_messages(prompt)),
        "options": options,
        "stream": True,
        # By default, Ollama silently drops the oldest messages when the context is full.
        "truncate": False,
        "shift": False,
    }
    if model.keep_alive is not None:
        body["keep_alive"] = model.keep_alive
    if prompt.tools and prompt.may_call:
        body["tools"] = function_tools(prompt.tools)
    return body


def _messages(prompt: Prompt) -> Iterator[Json]:
    if prompt.system.strip():
        yield {"role": "system", "content": prompt.system}
    for entry in prompt.dialogue:
        if isinstance(entry, Question):
            images = [base64.b64encode(image.data).decode() for image in entry.images]
            yield {"role": "user", "content": entry.text, **({"images": images} if images else {})}
            continue
        message: Json = {"role": "assistant", "content": entry.text, **entry.reasoning}
        if entry.calls:
            message["tool_calls"] = [
                {"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}
                for call in entry.calls
            ]
        yield message
        for call in entry.calls:
            yield {
                "role": "tool",
                "content": call.outcome.text,
                "tool_name": call.name,
                "tool_call_id": call.id,
            }
