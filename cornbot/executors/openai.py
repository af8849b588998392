"""OpenAI's Chat Completions API, as OpenAI and the many servers that copy it speak it."""

import base64
import json
import re
from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass
from typing import Any

import httpx2
from openai import (
    APIConnectionError,
    APIError,
    APIStatusError,
    AsyncOpenAI,
    AsyncStream,
    DefaultAsyncHttpxClient,
)

from cornbot.config.values import is_openai_itself
from cornbot.core.clock import Clock
from cornbot.core.ids import Json, derived_id
from cornbot.core.turn import Model
from cornbot.executors import failures
from cornbot.executors.dialogue import Finish, Question, Step
from cornbot.executors.provider import (
    CONNECT_TIMEOUT_S,
    POOL,
    Abilities,
    Delta,
    Output,
    Prompt,
    RawCall,
    is_remote,
)
from cornbot.executors.shaping import function_tools, sendable

_FINISHES: dict[str, Finish] = {
    "length": "length",
    "model_length": "length",
    "content_filter": "refusal",
}
# A server that gives up half way may still end its stream properly, with one of these reasons.
_GAVE_UP = ("error", "abort", "insufficient_system_resource")
_SHORT_ID = re.compile("[a-zA-Z0-9]{9}")


@dataclass(slots=True)
class _Dialect:
    """Where one model's server departs from the others, as learnt from its refusals."""

    length_key: str
    takes_stream_options: bool = True
    needs_reasoning: bool = False
    needs_short_ids: bool = False

    def learn(self, refusal: str) -> None:
        if "stream_options" in refusal:
            self.takes_stream_options = False
        if "max_completion_tokens" in refusal:
            self.length_key = "max_completion_tokens"
        if "reasoning_content" in refusal and re.search("passed back|missing", refusal.lower()):
            self.needs_reasoning = True
        if "length of 9" in refusal or "length 9" in refusal:
            self.needs_short_ids = True


class Connection:
    def __init__(self, model: Model, clock: Clock) -> None:
        self._clock = clock
        self._length_key = (
            "max_completion_tokens" if is_openai_itself(model.base_url) else "max_tokens"
        )
        self._dialects: dict[str, _Dialect] = {}
        self._client = AsyncOpenAI(
            # Given none, the SDK would send the environment's OpenAI key to this other server.
            api_key=model.api_key or "none",
            base_url=model.base_url,
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT_S),
            http_client=DefaultAsyncHttpxClient(
                limits=httpx2.Limits(**POOL), trust_env=is_remote(model.base_url)
            ),
        )

    async def describe(self, model: Model) -> Abilities:
        assumed = 128_000 if is_openai_itself(model.base_url) else 32_768
        return Abilities(model.context_tokens or assumed, vision=True)

    async def stream(self, prompt: Prompt, output: Output) -> AsyncGenerator[Delta, None]:
        model, chunks, reader = prompt.model, None, _Reader(output)
        try:
            chunks = await self._open(prompt)
            async with chunks:
                async for chunk in chunks:
                    yield reader.read(chunk)
                    if reader.gave_up:
                        raise failures.broke_off(model)
        except APIStatusError as error:
            wait = failures.retry_after(error.response.headers, self._clock)
            raise failures.rejected(model, error.status_code, _detail(error), wait) from None
        except (APIConnectionError, httpx2.HTTPError):
            raise (failures.broke_off if chunks else failures.unreachable)(model) from None
        except APIError as error:
            code = str(error.code)
            status = int(code) if code.isdecimal() and len(code) == 3 else 500
            raise failures.rejected(model, status, _detail(error)) from None
        except failures.GARBLED:
            raise failures.garbled(model) from None

    async def close(self) -> None:
        await self._client.close()

    async def _open(self, prompt: Prompt) -> AsyncStream[Any]:
        dialect = self._dialects.setdefault(prompt.model.name, _Dialect(self._length_key))
        while True:
            body = _body(prompt, dialect)
            try:
                # Plain JSON both ways: typed chunks cost more time per token than all the rest.
                return await self._client.post(
                    "/chat/completions",
                    body=sendable(body),
                    cast_to=object,
                    stream=True,
                    stream_cls=AsyncStream[Any],
                )
            except APIStatusError as error:
                if error.status_code in (400, 422):
                    dialect.learn(str(error.body))
                if _body(prompt, dialect) == body:
                    raise


def _body(prompt: Prompt, dialect: _Dialect) -> Json:
    model = prompt.model
    body: Json = {"model": model.name, "messages": list(_messages(prompt, dialect)), "stream": True}
    if dialect.takes_stream_options:
        body["stream_options"] = {"include_usage": True}
    if model.max_output_tokens:
        body[dialect.length_key] = model.max_output_tokens
    if prompt.tools:
        body["tools"] = function_tools(prompt.tools)
        if not prompt.may_call:
            body["tool_choice"] = "none"
    return {**model.options, **body}


class _Reader:
    def __init__(self, output: Output) -> None:
        self._output = output
        self._calls: dict[int | None, RawCall] = {}
        self._refused = False
        self.gave_up = False

    def read(self, chunk: Json) -> Delta:
        output = self._output
        if usage := chunk.get("usage"):
            details = usage.get("prompt_tokens_details") or {}
            output.prompt_tokens = int(usage.get("prompt_tokens") or 0)
            output.completion_tokens = int(usage.get("completion_tokens") or 0)
            output.cached_tokens = int(details.get("cached_tokens") or 0)
            if not chunk.get("choices"):
                # This chunk comes last, even from servers that give no finish reason.
                output.finish = output.finish or "stop"
        choice = (chunk.get("choices") or [{}])[0]
        delta = choice.get("delta") or {}
        thinking = False
        for key in ("reasoning_content", "reasoning", "reasoning_details"):
            if piece := delta.get(key):
                fields = output.reasoning.setdefault("message", {})
                fields[key] = fields[key] + piece if key in fields else piece
                thinking = True
        for part in delta.get("tool_calls") or ():
            self._read_call(part)
        self._refused |= bool(delta.get("refusal"))
        if reason := choice.get("finish_reason"):
            output.finish = "refusal" if self._refused else _FINISHES.get(reason, "stop")
            self.gave_up = reason in _GAVE_UP
        content = delta.get("content") or delta.get("refusal") or ""
        if not isinstance(content, str):
            thinking |= any(part["type"] == "thinking" for part in content)
            content = "".join(part["text"] for part in content if part["type"] == "text")
        return Delta(content, thinking)

    def _read_call(self, part: Json) -> None:
        function, calls = part.get("function") or {}, self._output.calls
        call = self._calls.get(part.get("index"))
        if call is None or (function.get("name") and _is_another(call, part)):
            call = self._calls[part.get("index")] = RawCall()
            calls.append(call)
        call.id = call.id or str(part.get("id") or "")
        call.name = call.name or str(function.get("name") or "")
        arguments = function.get("arguments") or ""
        call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)
        if extra := part.get("extra_content"):
            # Gemini signs its reasoning here, and refuses the results without it.
            self._output.reasoning.setdefault("calls", {})[str(calls.index(call))] = extra


def _is_another(call: RawCall, part: Json) -> bool:
    """Some servers send every call under one index, and some of those give them no ids."""
    if call.id and part.get("id"):
        return bool(call.id != part["id"])
    try:
        json.loads(call.arguments)
    except ValueError:
        return False
    return bool(part["function"].get("arguments"))


def _detail(error: APIError) -> Json:
    # The SDK has unwrapped the body's `error`, which some servers make a bare string.
    is_page = isinstance(error, APIStatusError) and "json" not in error.response.headers.get(
        "content-type", ""
    )
    return {} if is_page else {"error": error.body}


def _messages(prompt: Prompt, dialect: _Dialect) -> Iterator[Json]:
    # DeepSeek wants this field on every answer, whoever wrote it, and refuses an empty one.
    blank = {"reasoning_content": " "} if dialect.needs_reasoning else {}
    if prompt.system.strip():
        yield {"role": "system", "content": prompt.system}
    for entry in prompt.dialogue:
        if isinstance(entry, Question):
            yield {"role": "user", "content": list(_parts(entry)) if entry.images else entry.text}
        elif entry.calls:
            yield blank | _calling(entry, dialect)
            for call in entry.calls:
                call_id = _call_id(call.id, dialect)
                yield {"role": "tool", "tool_call_id": call_id, "content": call.outcome.text}
        else:
            yield blank | {"role": "assistant", "content": entry.text}


def _call_id(call_id: str, dialect: _Dialect) -> str:
    # Mistral takes only ids in the form of its own.
    if dialect.needs_short_ids and not _SHORT_ID.fullmatch(call_id):
        return derived_id("call", call_id)[-9:]
    return call_id


def _parts(question: Question) -> Iterator[Json]:
    if question.text:
        yield {"type": "text", "text": question.text}
    for image in question.images:
        url = f"data:{image.media_type};base64,{base64.b64encode(image.data).decode()}"
        yield {"type": "image_url", "image_url": {"url": url}}


def _calling(step: Step, dialect: _Dialect) -> Json:
    calls: list[Json] = []
    for index, call in enumerate(step.calls):
        arguments = json.dumps(call.arguments, ensure_ascii=False)
        function = {"name": call.name, "arguments": arguments}
        calls.append({"id": _call_id(call.id, dialect), "type": "function", "function": function})
        if extra := step.reasoning.get("calls", {}).get(str(index)):
            calls[-1]["extra_content"] = extra
    fields = step.reasoning.get("message", {})
    return {**fields, "role": "assistant", "content": step.text, "tool_calls": calls}
