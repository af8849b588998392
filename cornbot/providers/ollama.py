"""The provider for Ollama's own chat API."""

import base64
import json
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from functools import partial
from typing import Any, cast

import httpx
from ollama import AsyncClient, ResponseError

from cornbot.core.clock import Clock
from cornbot.core.executor_types import Model
from cornbot.core.ids import Json
from cornbot.providers import errors
from cornbot.providers.base import (
    CONNECT_TIMEOUT_S,
    POOL,
    Abilities,
    Delta,
    Output,
    Prompt,
    RawCall,
    is_remote,
)
from cornbot.providers.conversation_format import Question
from cornbot.providers.prompt_normalization import function_tools, sendable

DEFAULT_CONTEXT_TOKENS = 16_384
_SHOW_TIMEOUT_S = 30.0


class _HttpError(Exception):
    """An HTTP error with its headers, which the SDK's own error drops."""

    def __init__(self, response: httpx.Response) -> None:
        self.response = response
        try:
            self.body = response.json()
        except ValueError:
            self.body = None


class _Client(AsyncClient):
    """Sends bodies unchanged. The SDK's `chat` strips nested schemas and lacks `truncate`."""

    async def chat_lines(self, body: Json) -> AsyncGenerator[Json, None]:
        lines = await self._request(dict, "POST", "/api/chat", json=body, stream=True)
        return cast(AsyncGenerator[Json, None], lines)

    async def model_details(self, name: str) -> Json:
        body = {"model": name}
        return await self._request(dict, "POST", "/api/show", json=body, timeout=_SHOW_TIMEOUT_S)


async def _check_response(response: httpx.Response) -> None:
    if response.is_error:
        await response.aread()
        raise _HttpError(response)
    response.aiter_lines = partial(_json_lines, response)  # type: ignore[method-assign]


async def _json_lines(response: httpx.Response) -> AsyncIterator[str]:
    """Split at newlines only. httpx also splits at U+0085, which JSON may hold unescaped."""
    pending = b""
    async for data in response.aiter_bytes():
        *lines, pending = (pending + data).split(b"\n")
        for line in lines:
            yield line.decode(errors="replace")
    if pending:
        yield pending.decode(errors="replace")


class Connection:
    def __init__(self, model: Model, clock: Clock) -> None:
        self._clock = clock
        self._client = _Client(
            model.base_url,
            headers={"Authorization": f"Bearer {model.api_key}"} if model.api_key else None,
            timeout=httpx.Timeout(None, connect=CONNECT_TIMEOUT_S),
            limits=httpx.Limits(**POOL),
            trust_env=model.base_url is not None and is_remote(model.base_url),
            event_hooks={"response": [_check_response]},
        )

    async def describe(self, model: Model) -> Abilities:
        wanted = model.context_tokens or model.options.get("num_ctx") or DEFAULT_CONTEXT_TOKENS
        with self._as_model_errors(model):
            try:
                details = await self._client.model_details(model.name)
            except _HttpError as error:
                # A proxy may forward only /api/chat. Ollama's own errors are JSON.
                if error.body or error.response.status_code not in (404, 405, 501):
                    raise
                details = {}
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
        body = sendable(_body(prompt))
        with self._as_model_errors(prompt.model):
            async with aclosing(await self._client.chat_lines(body)) as lines:
                async for line in lines:
                    yield _read_line(line, output)

    async def close(self) -> None:
        await self._client.close()  # type: ignore[no-untyped-call]

    @contextmanager
    def _as_model_errors(self, model: Model) -> Iterator[None]:
        try:
            yield
        except _HttpError as error:
            status, headers = error.response.status_code, error.response.headers
            wait = errors.retry_after(headers, self._clock)
            raise errors.rejected(model, status, error.body, wait) from None
        except ResponseError as error:
            raise errors.rejected(model, 500, {"error": error.error}) from None
        except (ConnectionError, httpx.ConnectError, httpx.TimeoutException):
            raise errors.unreachable(model) from None
        except httpx.HTTPError:
            raise errors.broke_off(model) from None
        except errors.GARBLED:
            raise errors.garbled(model) from None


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
