"""The provider for Anthropic's Messages API."""

import base64
import json
from collections.abc import AsyncGenerator, Iterator
from typing import Any
from urllib.parse import quote

import httpx2
from anthropic import (
    APIConnectionError,
    APIStatusError,
    AsyncAnthropic,
    AsyncStream,
    DefaultAsyncHttpxClient,
)

from cornbot.core.clock import Clock
from cornbot.core.executor_types import Model
from cornbot.core.ids import Json
from cornbot.providers import errors
from cornbot.providers.conversation_format import Finish, Question, Step, turn_start
from cornbot.providers.interface import (
    CONNECT_TIMEOUT_S,
    POOL,
    Abilities,
    Delta,
    Output,
    Prompt,
    RawCall,
    is_remote,
)
from cornbot.providers.prompt_normalization import sendable
from cornbot.providers.stream_keepalive import report_activity

_THINKING = ("thinking", "redacted_thinking")
_FINISHES: dict[str, Finish | None] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
    "schema_enforcement_failed": None,  # to be discarded, calls and all
}
# The HTTP status that an error inside a stream stands for.
_STREAM_STATUSES = {
    "invalid_request_error": 400,
    "billing_error": 402,
    "permission_error": 403,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}
_MODELS_API_TIMEOUT_S = 5.0
_DEFAULT_OUTPUT_TOKENS = 8192
# Some models accept a prompt five times this size. That makes every turn cost more, so the operator
# has to ask for it with `context_tokens`.
_DEFAULT_PROMPT_TOKENS = 200_000


class Connection:
    def __init__(self, model: Model, clock: Clock) -> None:
        self._clock = clock
        self._client = AsyncAnthropic(
            api_key=model.api_key,
            base_url=model.base_url,
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT_S),
            http_client=DefaultAsyncHttpxClient(
                limits=httpx2.Limits(**POOL), trust_env=is_remote(model.base_url)
            ),
        )

    async def describe(self, model: Model) -> Abilities:
        """Ask the Models API for the limits. Servers that copy this API may not have it."""
        info, ask_again = None, False
        try:
            info = await self._client.get(
                f"/v1/models/{quote(model.name, safe='')}",
                cast_to=object,
                options={"timeout": _MODELS_API_TIMEOUT_S},
            )
        except APIStatusError as error:
            ask_again = error.status_code == 429 or error.status_code >= 500
        except (APIConnectionError, httpx2.HTTPError, ValueError):
            ask_again = True
        # Thinking counts against max_tokens, so anything below the model's own limit can be
        # used up before the answer starts.
        output = (
            model.max_output_tokens
            or model.options.get("max_tokens")
            or _limit(info, "max_tokens")
            or _DEFAULT_OUTPUT_TOKENS + _thinking_budget(model)
        )
        window = _limit(info, "max_input_tokens") or _DEFAULT_PROMPT_TOKENS
        context = model.context_tokens or min(window, _DEFAULT_PROMPT_TOKENS + output)
        return Abilities(context, vision=True, max_output_tokens=output, ask_again=ask_again)

    async def stream(self, prompt: Prompt, output: Output) -> AsyncGenerator[Delta, None]:
        model, events, blocks = prompt.model, None, list[Json]()
        body = sendable(_body(prompt))
        try:
            # Use plain JSON, because the SDK's typed events would be the largest cost per token.
            events = await self._client.post(
                "/v1/messages", body=body, cast_to=object, stream=True, stream_cls=AsyncStream[Any]
            )
            report_activity(events.response, prompt.on_activity)
            async with events:
                async for event in events:
                    yield _read_event(event, blocks, output)
        except APIStatusError as error:
            status = error.status_code
            if status == 200:
                status = _STREAM_STATUSES.get(str(error.type), 500)
            wait = errors.retry_after(error.response.headers, self._clock)
            raise errors.rejected(model, status, error.body, wait) from None
        except (APIConnectionError, httpx2.HTTPError):
            raise (errors.broke_off if events else errors.unreachable)(model) from None
        except errors.GARBLED:
            raise errors.garbled(model) from None
        if any(block["type"] in _THINKING for block in blocks):
            output.reasoning = {"blocks": blocks}

    async def close(self) -> None:
        await self._client.close()


def _limit(info: object, name: str) -> int | None:
    value = info.get(name) if isinstance(info, dict) else None
    return value if isinstance(value, int) and value > 0 else None


def _read_event(event: Json, blocks: list[Json], output: Output) -> Delta:
    match event.get("type"):
        case "message_start":
            _read_usage(event["message"].get("usage") or {}, output)
        case "content_block_start":
            block = event["content_block"]
            blocks.append(block)
            if block["type"] == "tool_use":
                output.calls.append(RawCall(block["id"], block["name"]))
            return Delta(block.get("text", ""), thinking=block["type"] in _THINKING)
        case "content_block_delta":
            block, delta = blocks[event["index"]], event["delta"]
            if block["type"] == "tool_use":
                output.calls[-1].arguments += delta["partial_json"]
            for key in ("text", "thinking", "signature"):
                if key in delta:
                    block[key] = (block.get(key) or "") + delta[key]
            thinking = block["type"] in _THINKING
            return Delta(delta.get("text", ""), thinking, delta.get("thinking", ""))
        case "content_block_stop":
            # Servers that copy this API may send a call's input whole, at its start.
            if given := blocks[event["index"]].get("input"):
                for call in output.calls[-1:]:
                    call.arguments = call.arguments or json.dumps(given)
        case "message_delta":
            _read_usage(event.get("usage") or {}, output)
            output.finish = _FINISHES.get(event["delta"].get("stop_reason"), "stop")
    return Delta()


def _read_usage(usage: Json, output: Output) -> None:
    # `input_tokens` leaves out what was read from the cache or written to it.
    parts = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
    output.prompt_tokens = max(output.prompt_tokens, sum(usage.get(part) or 0 for part in parts))
    output.cached_tokens = max(output.cached_tokens, usage.get("cache_read_input_tokens") or 0)
    written = usage.get("cache_creation_input_tokens") or 0
    written_1h = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
    output.cache_write_tokens = max(output.cache_write_tokens, written)
    output.cache_write_1h_tokens = max(output.cache_write_1h_tokens, written_1h)
    output.completion_tokens = int(usage.get("output_tokens") or output.completion_tokens)


def _thinking_budget(model: Model) -> int:
    thinking = model.options.get("thinking")
    budget = thinking.get("budget_tokens") if isinstance(thinking, dict) else None
    return budget if isinstance(budget, int) else 0


def _body(prompt: Prompt) -> Json:
    model = prompt.model
    options = dict(model.options)
    cache = options.pop("cache_control", True)
    cache = {"type": "ephemeral"} if cache is True else cache
    mark = {"cache_control": cache} if cache else {}
    # Anthropic caches a prompt only up to a `cache_control` mark, and there are three. The
    # top-level mark caches the whole request, for the next step of a tool loop. The mark on the
    # system prompt lets conversations share the cached system prompt and tools. `_messages` adds a
    # third mark, which caches the history for the next turn.
    body = options | mark
    body |= {
        "model": model.name,
        "max_tokens": model.max_output_tokens,
        "messages": _messages(prompt, mark),
        "stream": True,
    }
    if prompt.system.strip():
        body["system"] = [{"type": "text", "text": prompt.system} | mark]
    if prompt.tools:
        body["tools"] = [
            {
                "name": t.name,
                "description": t.description,
                "input_schema": t.parameters,
            }
            for t in prompt.tools
        ]
        if not prompt.may_call:
            body["tool_choice"] = {"type": "none"}
    begun = [e for e in prompt.dialogue[turn_start(prompt.dialogue) :] if isinstance(e, Step)]
    if _thinking_budget(model) and begun and not begun[0].reasoning:
        # Thinking cannot be turned on in the middle of an answer that began without it, for example
        # with another model.
        del body["thinking"]
    return body


def _messages(prompt: Prompt, cache_mark: Json) -> list[Json]:
    messages: list[Json] = []
    start = turn_start(prompt.dialogue)
    for index, entry in enumerate(prompt.dialogue):
        if isinstance(entry, Question):
            if entry.temporary and messages:
                # The next turn shares the prompt only up to here.
                messages[-1]["content"][-1] |= cache_mark
            user = list(_question_blocks(entry))
        else:
            # Thinking blocks are sent back only for the steps of the current answer.
            blocks = list(_step_blocks(entry, with_thinking=index >= start))
            messages.append({"role": "assistant", "content": blocks})
            user = [
                {
                    "type": "tool_result",
                    "tool_use_id": call.id,
                    "content": call.outcome.text,
                    "is_error": call.outcome.is_error,
                }
                for call in entry.calls
            ]
        if messages and messages[-1]["role"] == "user":
            messages[-1]["content"] += user
        elif user:
            messages.append({"role": "user", "content": user})
    return messages


def _question_blocks(question: Question) -> Iterator[Json]:
    for image in question.images:
        data = base64.b64encode(image.data).decode()
        source = {"type": "base64", "media_type": image.media_type, "data": data}
        yield {"type": "image", "source": source}
    if question.text:
        yield {"type": "text", "text": question.text}


def _step_blocks(step: Step, with_thinking: bool) -> Iterator[Json]:
    uses = (
        {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
        for call in step.calls
    )
    # Thinking blocks go back unchanged, and in their places among the others.
    blocks = step.reasoning.get("blocks") if with_thinking else None
    for block in blocks or [{"type": "text", "text": step.text}]:
        if block["type"] == "tool_use":
            yield next(uses)
        elif block["type"] in _THINKING:
            yield block
        elif block["type"] == "text" and block["text"].strip():
            yield {"type": "text", "text": block["text"]}
    yield from uses
