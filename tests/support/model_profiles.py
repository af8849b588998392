"""What each model service refuses, beyond the rules of its protocol in `model_requests`.

None of these services can run in the tests, so each profile imitates one, with its own error
messages. The rules come from Mistral's `mistral_common` validator (which vLLM also uses), Ollama's
`api/types.go`, and the errors quoted in public bug reports about the others.

A request gets the profile whose `model` it names, and otherwise that of its protocol's owner:

    config["models"]["default"] = model.profile_table("mistral")
"""

import json
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

from jsonschema import Draft7Validator, Draft202012Validator, SchemaError

from tests.support.model_requests import require, signature
from tests.support.model_streams import OpenAIStream

GEMINI_KEYWORDS = {
    *("type", "format", "title", "description", "nullable", "enum", "default", "example"),
    *("properties", "required", "propertyOrdering", "minProperties", "maxProperties", "anyOf"),
    *("items", "minItems", "maxItems", "minimum", "maximum", "minLength", "maxLength", "pattern"),
}
GEMINI_SIGNATURES = (signature("gemini"), "skip_thought_signature_validator")


def _schemas(request):
    return [(i, name, tool["parameters"]) for i, (name, tool) in enumerate(request.tools.items())]


def _nested(schema):
    """The schema, and every schema inside it."""
    yield schema
    if isinstance(schema, dict):
        children = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
        for child in [*children, *([schema["items"]] if "items" in schema else [])]:
            yield from _nested(child)


def _require_valid(validator, schema, message):
    problem = _schema_problem(validator, json.dumps(schema))
    require(problem is None, f"{message} {problem}")


# Checking takes milliseconds, which the benchmarks would otherwise count as latency.
@lru_cache(maxsize=1024)
def _schema_problem(validator, schema_json):
    try:
        validator.check_schema(json.loads(schema_json))
    except SchemaError as error:
        return error.message
    return None


def _current_turn(messages):
    return messages[max(i for i, m in enumerate(messages) if m["role"] == "user") :]


def _check_anthropic_tools(request):
    for index, _, schema in _schemas(request):
        where = f"tools.{index}.custom.input_schema"
        _require_valid(Draft202012Validator, schema, f"{where}: JSON schema is invalid.")
        pattern = "^[a-zA-Z0-9_.-]{1,64}$"
        require(
            all(re.fullmatch(pattern, key) for key in schema.get("properties", ())),
            f"{where}.properties: Property keys should match pattern '{pattern}'",
        )


def _check_openai(request):
    require(len(request.tools) <= 128, "Invalid 'tools': array too long. Expected at most 128.")
    for _, name, schema in _schemas(request):
        invalid = f"Invalid schema for function '{name}':"
        _require_valid(Draft202012Validator, schema, invalid)
        require(not {"enum", "not"} & schema.keys(), f"{invalid} 'enum'/'not' at the top level.")
        for each in _nested(schema):
            if isinstance(each, dict) and "array" in each.get("type", ()):
                require("items" in each, f"{invalid} array schema missing items.")
    has_choice = "tool_choice" in request.body
    require(request.tools or not has_choice, "'tool_choice' is only allowed with 'tools'.")


def _check_openrouter(request):
    """OpenRouter passes on the rules of the service behind it, which here is Anthropic."""
    _check_anthropic_tools(request)
    messages = request.body["messages"]
    require(messages[-1]["role"] != "assistant", "the conversation must end with a user message")
    ids = [call.id for message in request.messages for call in message.calls]
    require(len(ids) == len(set(ids)), "tool_use ids must be unique")
    for message in request.messages:
        has_content = message.text.strip() or message.calls or message.images
        require(has_content, "text content blocks must be non-empty")
    for message in messages:
        for block in message.get("reasoning_details", ()):
            valid = block.get("signature") == signature(block.get("text", ""))
            require(valid, "Invalid `signature` in `thinking` block")


def _check_mistral(request):
    messages = request.body["messages"]
    for before, after in pairwise(message["role"] for message in messages):
        unexpected = f"Unexpected role '{after}' after role '{before}'"
        require(before != "tool" or after in ("assistant", "tool"), unexpected)
        # The chat templates that vLLM uses for these models also want the two to alternate.
        require(before != after or after == "tool", "conversation roles must alternate")
    last = messages[-1]["role"]
    require(last in ("user", "tool"), f"Expected last role User or Tool but got {last}")
    for message in messages:
        known = {"role", "content", "tool_calls", "tool_call_id", "name", "prefix"}
        require(message.keys() <= known, f"Extra inputs are not permitted: {set(message)}", 422)
        if message["role"] == "assistant":
            has_content = message.get("content") or message.get("tool_calls")
            require(has_content, "Assistant message must have either content or tool_calls")
        for call in message.get("tool_calls", ()):
            require(
                re.fullmatch("[a-zA-Z0-9]{9}", call["id"]),
                f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9.",
            )
    for _, _, schema in _schemas(request):
        _require_valid(Draft7Validator, schema, "Invalid tool schema:")


def _check_gemini(request):
    for index, _, schema in _schemas(request):
        for each in _nested(schema):
            _check_gemini_schema(each, f"tools[0].function_declarations[{index}].parameters")
    for before, after in pairwise([None, *request.messages]):
        require(
            not after.calls or (before and before.role != "assistant"),
            "Please ensure that function call turn comes immediately after a user turn or after a"
            " function response turn.",
        )
        require(after.text or after.calls or after.images, "contents.parts must not be empty.")
    for message in _current_turn(request.body["messages"]):
        for call in message.get("tool_calls", ())[:1]:
            given = call.get("extra_content", {}).get("google", {}).get("thought_signature")
            require(given, "Function call is missing a thought_signature in functionCall parts.")
            require(given in GEMINI_SIGNATURES, "Corrupted thought signature.")


def _check_gemini_schema(schema, where):
    require(isinstance(schema, dict), f"Invalid value at '{where}'")
    unknown = sorted(schema.keys() - GEMINI_KEYWORDS)
    require(not unknown, f"Unknown name {unknown} at '{where}': Cannot find field.")
    if "anyOf" in schema:
        require(len(schema) == 1, f"{where}: when using any_of, it must be the only field set")
        return
    kind = schema.get("type")
    require(isinstance(kind, str), f"{where}.type: must be specified, and cannot be a list")
    require(kind != "array" or "items" in schema, f"{where}.items: missing field")
    if "enum" in schema:
        strings = kind == "string" and all(isinstance(v, str) and v for v in schema["enum"])
        require(strings, f"{where}.enum: only allowed for STRING type")
    if kind == "string":
        supported = schema.get("format", "enum") in ("enum", "date-time")
        require(supported, f"{where}.format: only 'enum' and 'date-time' are supported")
    has_fields = {"properties", "required"} & schema.keys()
    require(kind == "object" or not has_fields, f"{where}.properties: only allowed for OBJECT type")
    defined = set(schema.get("required", ())) <= schema.get("properties", {}).keys()
    require(defined, f"{where}.required: property is not defined")


def _check_ollama(request):
    for _, _, schema in _schemas(request):
        _check_ollama_schema(schema)


def _check_ollama_schema(schema):
    """Ollama decodes a schema into Go structs, so a value of another JSON type is an error."""
    problem = "json: cannot unmarshal into Go struct field .tools.function.parameters.properties"
    require(isinstance(schema, dict), problem)
    fields = {"type": str | list, "description": str, "properties": dict}
    fields |= dict.fromkeys(("enum", "required", "anyOf"), list)
    for key, kind in fields.items():
        require(schema.get(key) is None or isinstance(schema[key], kind), f"{problem}.{key}")
    for child in [*(schema.get("properties") or {}).values(), *(schema.get("anyOf") or ())]:
        _check_ollama_schema(child)


class MistralStream(OpenAIStream):
    def think(self, piece):
        thinking = {"type": "thinking", "thinking": [{"type": "text", "text": piece}]}
        return self._delta(content=[thinking])

    def call(self, call):
        return super().call(replace(call, id=call.id or secrets.token_hex(5)[:9]))


class GeminiStream(OpenAIStream):
    def think(self, piece):
        return ""

    def call(self, call):
        out = super().call(call)
        if self.calls == 1:
            extra = {"google": {"thought_signature": GEMINI_SIGNATURES[0]}}
            out += self._delta(tool_calls=[{"index": 0, "extra_content": extra}])
        return out


class OpenRouterStream(OpenAIStream):
    def think(self, piece):
        block = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1"}
        parts = [{"text": piece[:1]}, {"text": piece[1:]}, {"signature": signature(piece)}]
        return "".join(self._delta(reasoning_details=[block | part]) for part in parts)


@dataclass(frozen=True)
class Profile:
    protocol: str
    model: str
    check: Callable
    """Raises Rejected for a request that the service refuses."""
    stream: type | None = None
    """Set where the service's replies differ from those of its protocol."""


PROFILES = {
    "anthropic": Profile("anthropic", "claude-strict", _check_anthropic_tools),
    "openai": Profile("openai", "gpt-strict", _check_openai),
    "responses": Profile("responses", "gpt-strict-responses", _check_openai),
    "openrouter": Profile("openai", "anthropic/claude-strict", _check_openrouter, OpenRouterStream),
    "mistral": Profile("openai", "mistral-strict", _check_mistral, MistralStream),
    "gemini": Profile("openai", "gemini-strict", _check_gemini, GeminiStream),
    "ollama": Profile("ollama", "llama-strict", _check_ollama),
}


def profile_for(request):
    named = (profile for profile in PROFILES.values() if profile.model == request.model)
    return next(named, PROFILES[request.provider])
