"""Write requests for the Chat Completions API, and read its streamed chunks."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from cornbot.core.executor_types import Model
from cornbot.core.ids import Json, derived_id
from cornbot.providers import errors
from cornbot.providers.conversation_format import Finish, Question, Step
from cornbot.providers.interface import Delta, Output, Prompt, RawCall, data_url
from cornbot.providers.tool_schemas import function_tools

_FINISHES: dict[str, Finish] = {
    "length": "length",
    "model_length": "length",
    "content_filter": "refusal",
}
# A server that gives up half way may still end its stream properly, with one of these reasons.
_ABORTED = ("error", "abort", "insufficient_system_resource")
_SHORT_ID = re.compile("[a-zA-Z0-9]{9}")
# The value that Google documents for a call that Gemini did not make itself.
_UNSIGNED_CALL = {"google": {"thought_signature": "skip_thought_signature_validator"}}
# The field that OpenRouter streams in pieces, for each type of `reasoning_details` entry.
_STREAMED_FIELDS = {"reasoning.text": "text", "reasoning.summary": "summary"}


@dataclass(slots=True)
class ChatFormat:
    """Builds the request bodies of one model. The fields record how its server wants them."""

    length_key: str
    takes_stream_options: bool = True
    takes_system_role: bool = True
    reasons_with_tools: bool = True
    needs_reasoning_content: bool = False
    needs_short_ids: bool = False
    needs_signed_calls: bool = False

    def adapt(self, refusal: str) -> None:
        refusal = refusal.lower()
        if "stream_options" in refusal:
            self.takes_stream_options = False
        if "max_completion_tokens" in refusal:
            self.length_key = "max_completion_tokens"
        if re.search("developer instruction is not enabled|system role not supported", refusal):
            self.takes_system_role = False
        if "tools with reasoning_effort" in refusal:
            self.reasons_with_tools = False
        if "reasoning_content" in refusal and re.search("passed back|missing", refusal):
            self.needs_reasoning_content = True
        if "length of 9" in refusal or "length 9" in refusal:
            self.needs_short_ids = True
        if re.search("missing a .?thought_signature", refusal):
            self.needs_signed_calls = True

    def _apply_known_rules(self, model: Model) -> None:
        """Set the flags that follow from the model's name or address, to save a refused request."""
        origin = f"{model.name} {model.base_url}".lower()
        self.needs_short_ids |= "stral" in origin  # Mistral, Codestral, Devstral and so on
        # A relay such as OpenRouter names the model "google/…", and signs calls in its own way.
        self.needs_signed_calls |= model.name.removeprefix("models/").startswith("gemini")

    def body(self, prompt: Prompt) -> Json:
        model = prompt.model
        self._apply_known_rules(model)
        body: Json = {
            **model.options,
            "model": model.name,
            "messages": list(self._messages(prompt)),
            "stream": True,
        }
        if self.takes_stream_options:
            body["stream_options"] = {"include_usage": True}
        if model.max_output_tokens:
            body[self.length_key] = model.max_output_tokens
        if prompt.tools:
            body["tools"] = function_tools(prompt.tools)
            if not prompt.may_call:
                body["tool_choice"] = "none"
            if not self.reasons_with_tools:
                body["reasoning_effort"] = "none"
        return body

    def _messages(self, prompt: Prompt) -> Iterator[Json]:
        dialogue = list(prompt.dialogue)
        if prompt.system.strip() and self.takes_system_role:
            yield {"role": "system", "content": prompt.system}
        elif prompt.system.strip():
            dialogue[0] = replace(dialogue[0], text=f"{prompt.system}\n\n{dialogue[0].text}")
        # DeepSeek wants this field on every answer, whoever wrote it, and refuses an empty one.
        blank = {"reasoning_content": " "} if self.needs_reasoning_content else {}
        for entry in dialogue:
            if isinstance(entry, Question):
                content = list(_content_parts(entry)) if entry.images else entry.text
                yield {"role": "user", "content": content}
            elif entry.calls:
                yield blank | self._message_with_calls(entry)
                for call in entry.calls:
                    call_id = self._call_id(call.id)
                    yield {"role": "tool", "tool_call_id": call_id, "content": call.outcome.text}
            else:
                yield blank | {"role": "assistant", "content": entry.text}

    def _message_with_calls(self, step: Step) -> Json:
        calls: list[Json] = []
        for index, call in enumerate(step.calls):
            arguments = json.dumps(call.arguments, ensure_ascii=False)
            function = {"name": call.name, "arguments": arguments}
            calls.append({"id": self._call_id(call.id), "type": "function", "function": function})
            if extra := step.reasoning.get("calls", {}).get(str(index)):
                calls[-1]["extra_content"] = extra
        if self.needs_signed_calls:
            calls[0].setdefault("extra_content", _UNSIGNED_CALL)
        fields = dict(step.reasoning.get("message", {}))
        if details := fields.get("reasoning_details"):
            # Earlier versions of cornbot stored the fragments as they came.
            fields["reasoning_details"] = _merge_details([], details)
        return {**fields, "role": "assistant", "content": step.text, "tool_calls": calls}

    def _call_id(self, call_id: str) -> str:
        # Mistral accepts only call ids of nine letters or digits.
        if self.needs_short_ids and not _SHORT_ID.fullmatch(call_id):
            return derived_id("call", call_id)[-9:]
        return call_id


class ChatReader:
    """Reads the chunks of one response into `output`."""

    def __init__(self, model: Model, output: Output) -> None:
        self._model = model
        self._output = output
        self._calls: dict[int | None, RawCall] = {}
        self._refused = False

    def read(self, chunk: Json) -> Delta:
        """Return the chunk's text. Raises ModelError if the server has given up."""
        output = self._output
        if usage := chunk.get("usage"):
            details = usage.get("prompt_tokens_details") or {}
            output.count(usage, "prompt_tokens", "completion_tokens")
            output.cached_tokens = int(details.get("cached_tokens") or 0)
            output.cache_write_tokens = int(details.get("cache_write_tokens") or 0)
            if not chunk.get("choices"):
                # This chunk comes last, even from servers that give no finish reason.
                output.finish = output.finish or "stop"
        choice = (chunk.get("choices") or [{}])[0]
        if error := choice.get("error"):
            raise errors.rejected_in_stream(self._model, error)
        delta = choice.get("delta") or {}
        thinking = self._read_reasoning(delta)
        for part in delta.get("tool_calls") or ():
            self._read_call(part)
        self._refused |= bool(delta.get("refusal"))
        if reason := choice.get("finish_reason"):
            if reason in _ABORTED:
                raise errors.broke_off(self._model)
            output.finish = "refusal" if self._refused else _FINISHES.get(reason, "stop")
        content = delta.get("content") or delta.get("refusal") or ""
        if not isinstance(content, str):
            thinking |= any(part["type"] == "thinking" for part in content)
            content = "".join(part["text"] for part in content if part["type"] == "text")
        thought = delta.get("reasoning_content") or delta.get("reasoning") or ""
        return Delta(content, thinking, str(thought))

    def _read_reasoning(self, delta: Json) -> bool:
        """Keep the reasoning in this delta, and return whether there was any."""
        found = False
        for key in ("reasoning_content", "reasoning", "reasoning_details"):
            if piece := delta.get(key):
                fields, found = self._output.reasoning.setdefault("message", {}), True
                if key == "reasoning_details":
                    fields[key] = _merge_details(fields.get(key, []), piece)
                else:
                    fields[key] = fields[key] + piece if key in fields else piece
        return found

    def _read_call(self, part: Json) -> None:
        function, calls = part.get("function") or {}, self._output.calls
        call = self._calls.get(part.get("index"))
        if call is None or (function.get("name") and _starts_new_call(call, part)):
            call = self._calls[part.get("index")] = RawCall()
            calls.append(call)
        call.id = call.id or str(part.get("id") or "")
        call.name = call.name or str(function.get("name") or "")
        arguments = function.get("arguments") or ""
        call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)
        if extra := part.get("extra_content"):
            # Gemini signs its reasoning here, and refuses the results without it.
            self._output.reasoning.setdefault("calls", {})[str(calls.index(call))] = extra


def _merge_details(blocks: list[Json], fragments: Iterable[Json]) -> list[Json]:
    """Add OpenRouter's `reasoning_details` fragments to the blocks that they are part of.

    A block's signature arrives in its last fragment, and is valid only for the whole text.
    Encrypted entries arrive whole, and stay apart even where they share an index.
    """
    blocks = list(blocks)
    for fragment in fragments:
        matches = [i for i, block in enumerate(blocks) if _continues(block, fragment)]
        if not matches:
            blocks.append(fragment)
            continue
        block, field = blocks[matches[-1]], _STREAMED_FIELDS[fragment["type"]]
        text = (block.get(field) or "") + (fragment.get(field) or "")
        given = {key: value for key, value in fragment.items() if value}
        blocks[matches[-1]] = block | given | {field: text}
    return blocks


def _continues(block: Json, fragment: Json) -> bool:
    return (
        fragment.get("type") in _STREAMED_FIELDS
        and all(block.get(key) == fragment.get(key) for key in ("type", "index"))
        and not (block.get("id") and fragment.get("id") and block["id"] != fragment["id"])
        and not (block.get("signature") and fragment.get("text"))
    )


def _starts_new_call(call: RawCall, part: Json) -> bool:
    """Whether `part` begins a new tool call, and does not continue `call`.

    Some servers send every call under the same index, and some of those also send no ids.
    """
    if call.id and part.get("id"):
        return bool(call.id != part["id"])
    try:
        json.loads(call.arguments)
    except ValueError:
        return False
    return bool(part["function"].get("arguments"))


def _content_parts(question: Question) -> Iterator[Json]:
    if question.text:
        yield {"type": "text", "text": question.text}
    for image in question.images:
        yield {"type": "image_url", "image_url": {"url": data_url(image)}}
