"""Recognise tool calls that a model wrote as text, because its server did not parse them.

Text counts as a call only if the calls are all of the message and every tool was offered. An
answer that explains or quotes a call therefore never runs it.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from cornbot.core.executor_types import Tool
from cornbot.providers.interface import RawCall

_OPENINGS = ("<tool_call>", "<function=", "[TOOL_CALLS]", "<|python_tag|>", '{"name"', '[{"name"')
_HERMES = re.compile(r"\s*<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_FUNCTION = re.compile(r"\s*<function=([\w-]+)>(.*?)</function>", re.DOTALL)
_PARAMETER = re.compile(r"\s*<parameter=([^>]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_MISTRAL = re.compile(r"\s*\[TOOL_CALLS\]([\w-]+)\[ARGS\](.*?)(?=\[TOOL_CALLS\]|\Z)", re.DOTALL)


def may_be_call(start: str) -> bool:
    """Whether a message that starts with this text could turn out to be a tool call."""
    compact = "".join(start[:200].split())
    return any(each.startswith(compact) or compact.startswith(each) for each in _OPENINGS)


def parse(text: str, tools: Mapping[str, Tool]) -> list[RawCall]:
    """Return the calls that make up the whole text, or an empty list if it is anything else."""
    if not may_be_call(text):
        return []
    try:
        blocks = [match[1] for match in _match_all(_HERMES, text)] or [text]
        found = [call for block in blocks for call in _parse_block(block.strip(), tools)]
    except (ValueError, RecursionError):
        return []
    return found if all(call.name in tools for call in found) else []


def _parse_block(text: str, tools: Mapping[str, Tool]) -> list[RawCall]:
    """Raises ValueError if the text is not one or more calls."""
    if matches := _match_all(_MISTRAL, text):
        return [_call(match[1], json.loads(match[2])) for match in matches]
    if matches := _match_all(_FUNCTION, text):
        return [_call(m[1], _function_arguments(m[2], tools.get(m[1]))) for m in matches]
    value = json.loads(text.removeprefix("[TOOL_CALLS]").removeprefix("<|python_tag|>"))
    return [_json_call(item) for item in (value if isinstance(value, list) else [value])]


def _json_call(item: object) -> RawCall:
    match item:
        case {"name": str(name), "arguments": arguments}:
            return _call(name, json.loads(arguments) if isinstance(arguments, str) else arguments)
        case {"name": str(name), "parameters": arguments, **rest} if "description" not in rest:
            # This is Llama's form. With a description, it would be the definition of a tool.
            return _call(name, arguments)
    raise ValueError("not a tool call")


def _function_arguments(body: str, tool: Tool | None) -> object:
    """Read a JSON object, or Qwen's `<parameter=name>value</parameter>` elements."""
    matches = _match_all(_PARAMETER, body)
    if not matches or tool is None:
        return json.loads(body.strip() or "{}")
    properties = tool.parameters.get("properties", {})
    return {m[1]: _typed_value(m[2], properties.get(m[1], {}).get("type")) for m in matches}


def _typed_value(text: str, kind: Any) -> object:
    if kind and "string" in kind:
        return text
    try:
        return json.loads(text)
    except ValueError:
        return text


def _call(name: str, arguments: object) -> RawCall:
    if not isinstance(arguments, dict):
        raise ValueError("the arguments are not an object")
    return RawCall("", name, json.dumps(arguments))


def _match_all(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    """Return consecutive matches that cover the whole text, or an empty list."""
    matches, position, text = [], 0, text.rstrip()
    while position < len(text):
        match = pattern.match(text, position)
        if match is None:
            return []
        matches.append(match)
        position = match.end()
    return matches
