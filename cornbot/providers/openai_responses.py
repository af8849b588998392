"""Write requests for OpenAI's Responses API, and read its streamed events.

Every request has `store: false` and holds the whole conversation, so OpenAI stores none of it.
The model's reasoning therefore comes back encrypted. It is kept with the step that called tools,
and is sent again with their results until the answer is complete.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from cornbot.core.executor_types import Model
from cornbot.core.ids import Json
from cornbot.providers import errors
from cornbot.providers.conversation_format import Call, Finish, Question, Step, turn_start
from cornbot.providers.interface import Delta, Output, Prompt, RawCall, data_url
from cornbot.providers.tool_schemas import function_tools

# Fields of a Chat Completions request that have no equivalent here.
_CHAT_ONLY = frozenset(
    {
        "audio",
        "frequency_penalty",
        "function_call",
        "functions",
        "logit_bias",
        "logprobs",
        "modalities",
        "n",
        "prediction",
        "presence_penalty",
        "seed",
        "stop",
        "store",
        "web_search_options",
    }
)
_INCOMPLETE: dict[str, Finish] = {"content_filter": "refusal"}


def chat_only_options(model: Model) -> list[str]:
    """The names of the model's options that only Chat Completions can honour."""
    return [name for name, value in model.options.items() if _is_chat_only(name, value)]


def _is_chat_only(name: str, value: object) -> bool:
    is_default = value == 1 if name == "n" else not value and name != "seed"
    return name in _CHAT_ONLY and not is_default


@dataclass(slots=True)
class ResponsesFormat:
    """Builds the request bodies of one model."""

    encrypts_reasoning: bool = True

    def adapt(self, refusal: str) -> None:
        # Models that do not reason refuse to be asked for their reasoning.
        if "encrypted content is not supported" in refusal.lower():
            self.encrypts_reasoning = False

    def body(self, prompt: Prompt) -> Json:
        model = prompt.model
        body = _translated_options(model)
        body |= {"model": model.name, "input": list(_input(prompt)), "stream": True, "store": False}
        if self.encrypts_reasoning:
            body["include"] = sorted({*body.get("include", ()), "reasoning.encrypted_content"})
        if prompt.system.strip():
            body["instructions"] = prompt.system
        if model.max_output_tokens:
            body["max_output_tokens"] = model.max_output_tokens
        if prompt.tools:
            # This API defaults to strict schemas, in which every optional parameter is required.
            body["tools"] = [
                {"type": "function", **tool["function"], "strict": False}
                for tool in function_tools(prompt.tools)
            ]
            if not prompt.may_call:
                body["tool_choice"] = "none"
        return body


def _translated_options(model: Model) -> Json:
    """The model's options, with those written for Chat Completions in this API's spelling."""
    options = {name: value for name, value in model.options.items() if name not in _CHAT_ONLY}
    options.pop("stream_options", None)
    for name in ("max_tokens", "max_completion_tokens"):
        if name in options:
            options["max_output_tokens"] = options.pop(name)
    for name, table, key in (
        ("reasoning_effort", "reasoning", "effort"),
        ("verbosity", "text", "verbosity"),
        ("response_format", "text", "format"),
    ):
        if name in options:
            options[table] = {key: _flattened(options.pop(name)), **options.get(table, {})}
    if "tool_choice" in options:
        options["tool_choice"] = _flattened(options["tool_choice"])
    return options


def _flattened(value: object) -> object:
    """Turn chat's `{"type": "x", "x": {"name": …}}` into `{"type": "x", "name": …}`."""
    if isinstance(value, dict) and isinstance(inner := value.get(value.get("type")), dict):
        return {"type": value["type"], **inner}
    return value


def _input(prompt: Prompt) -> Iterator[Json]:
    start = turn_start(prompt.dialogue)
    for index, entry in enumerate(prompt.dialogue):
        if isinstance(entry, Question):
            yield {"type": "message", "role": "user", "content": list(_content_parts(entry))}
            continue
        # Reasoning is sent back only for the steps of the current answer.
        replayed = _replayed_items(entry) if index >= start else []
        yield from replayed or _plain_items(entry)
        for call in entry.calls:
            yield {"type": "function_call_output", "call_id": call.id, "output": call.outcome.text}


def _content_parts(question: Question) -> Iterator[Json]:
    if question.text:
        yield {"type": "input_text", "text": question.text}
    for image in question.images:
        yield {"type": "input_image", "image_url": data_url(image), "detail": "auto"}


def _replayed_items(step: Step) -> list[Json]:
    """Return the step's output items for sending back, or [] if the server would refuse them.

    OpenAI accepts a reasoning item only if the item that originally followed it is sent too. The
    reasoning item must also include its content, because OpenAI has not stored it.
    """
    items: list[Json] = list(step.reasoning.get("items", ()))
    while items and items[-1]["type"] == "reasoning":
        items.pop()
    reasoning = [item for item in items if item["type"] == "reasoning"]
    if (
        not reasoning
        or not all(item.get("encrypted_content") or item.get("content") for item in reasoning)
        or sum(item["type"] == "function_call" for item in items) != len(step.calls)
    ):
        return []
    calls = map(_function_call, step.calls)
    return [item | next(calls) if item["type"] == "function_call" else item for item in items]


def _plain_items(step: Step) -> Iterator[Json]:
    """The step without reasoning or item ids, which is valid whichever model wrote it."""
    if step.text:
        message = {"type": "message", "role": "assistant", "content": step.text}
        # OpenAI wants `phase` sent back. It distinguishes a remark before a tool call from a final
        # answer.
        phases = [item["phase"] for item in step.reasoning.get("items", ()) if item.get("phase")]
        yield message | {"phase": phases[-1]} if phases else message
    yield from map(_function_call, step.calls)


def _function_call(call: Call) -> Json:
    arguments = json.dumps(call.arguments, ensure_ascii=False)
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments}


class ResponsesReader:
    """Reads the events of one response into `output`."""

    def __init__(self, model: Model, output: Output) -> None:
        self._model = model
        self._output = output
        self._refused = False
        self._has_text = False

    def read(self, event: Json) -> Delta:
        """Return the event's text. Raises ModelError if the response has failed."""
        match event["type"]:
            case "response.output_text.delta" | "response.refusal.delta":
                self._refused |= event["type"] == "response.refusal.delta"
                self._has_text = True
                return Delta("" + event["delta"])
            case "response.reasoning_text.delta" | "response.reasoning_summary_text.delta":
                return Delta(thinking=True, thought=str(event["delta"]))
            case "response.output_item.added":
                kind = event["item"]["type"]
                separator = "\n\n" if kind == "message" and self._has_text else ""
                return Delta(separator, thinking=kind == "reasoning")
            case "response.output_item.done":
                self._read_item(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._read_end(event["type"], event["response"])
            case "error":
                raise errors.rejected_in_stream(self._model, event)
        return Delta()

    def _read_item(self, item: Json) -> None:
        if item["type"] == "function_call":
            call = RawCall(str(item["call_id"]), str(item["name"]), str(item["arguments"] or ""))
            self._output.calls.append(call)
        kept = {key: value for key, value in item.items() if value is not None}
        self._output.reasoning.setdefault("items", []).append(kept)

    def _read_end(self, event_type: str, response: Json) -> None:
        output, usage = self._output, response.get("usage") or {}
        output.count(usage, "input_tokens", "output_tokens")
        details = usage.get("input_tokens_details") or {}
        output.cached_tokens = int(details.get("cached_tokens") or 0)
        output.cache_write_tokens = int(details.get("cache_write_tokens") or 0)
        if event_type == "response.failed":
            raise errors.rejected_in_stream(self._model, response.get("error"))
        if self._refused:
            output.finish = "refusal"
        elif details := response.get("incomplete_details") or {}:
            output.finish = _INCOMPLETE.get(details.get("reason", ""), "length")
        else:
            output.finish = "length" if event_type == "response.incomplete" else "stop"
