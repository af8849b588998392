"""Read text and usage from executor messages in the Claude Agent SDK's format ("V1")."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cornbot.core.ids import Json

_PROMPT = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def read(message: Mapping[str, Any]) -> Json:
    """Return the fields that an envelope would have for this message."""
    kind = message.get("type")
    found: Json = {"persistence": "transient" if kind == "stream_event" else "durable"}
    if kind == "result":
        found["usage"] = _usage(_object(message.get("usage")))
        if _is_count(duration := message.get("duration_api_ms")):
            found["api_duration_ms"] = duration
    # What a sub-agent says is addressed to its parent, not to the person.
    elif not message.get("parent_tool_use_id"):
        if kind == "stream_event":
            found["text"] = _text(_object(message.get("event")).get("delta"), "text_delta")
        elif kind == "assistant":
            found["text"] = _content(_object(message.get("message")) or message)
    return found


@dataclass(frozen=True, slots=True)
class Result:
    """How an agent's turn ended."""

    is_error: bool
    text: str | None


def read_result(message: object) -> Result:
    """Read a message of the type `result`."""
    fields = _object(message)
    text = fields.get("result")
    return Result(fields.get("is_error") is True, text if isinstance(text, str) else None)


def _usage(usage: Mapping[str, Any]) -> Json | None:
    counts = {name: value for name, value in usage.items() if _is_count(value)}
    if not counts:
        return None
    written_1h = _object(usage.get("cache_creation")).get("ephemeral_1h_input_tokens")
    return {
        "prompt_tokens": sum(counts.get(name, 0) for name in _PROMPT),
        "completion_tokens": counts.get("output_tokens", 0),
        "cached_tokens": counts.get("cache_read_input_tokens", 0),
        "cache_write_tokens": counts.get("cache_creation_input_tokens", 0),
        "cache_write_1h_tokens": written_1h if _is_count(written_1h) else 0,
    }


def _content(message: Mapping[str, Any]) -> str | None:
    content = message.get("content")
    if isinstance(content, list | tuple):
        return "".join(_text(block, "text") or "" for block in content) or None
    return content if isinstance(content, str) else None


def _text(block: object, kind: str) -> str | None:
    text = _object(block).get("text")
    return text if isinstance(text, str) and _object(block).get("type", kind) == kind else None


def _object(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _is_count(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 10**9
