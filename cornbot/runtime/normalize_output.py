"""Validate what an executor yields, an envelope or a V1 message, and convert it to a log line."""

import json
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

from cornbot.core import run_event_types
from cornbot.core.errors import EnvelopeError
from cornbot.core.ids import Json
from cornbot.core.model_output_envelope import BRAND, PROTOCOL_VERSION, RuntimeMessage
from cornbot.db.run_log import PendingChunk
from cornbot.runtime import agent_sdk_messages

CommitHook = Callable[[Any], object]
_FIELDS = tuple(field.name for field in fields(RuntimeMessage))
_USAGE = ("prompt_tokens", "completion_tokens", "total_tokens")
_CACHE_USAGE = ("cached_tokens", "cache_write_tokens", "cache_write_1h_tokens")
_MAX_NUMBER = 10**12


def normalize(message: object, commit_hook: CommitHook | None = None) -> PendingChunk:
    """Return the message as a line of the run's log. Raises EnvelopeError if it is malformed.

    A mapping with the key `BRAND` is an envelope even if it is invalid, and is never read as V1.
    """
    if isinstance(message, RuntimeMessage):
        return _from_envelope({name: getattr(message, name) for name in _FIELDS})
    if not isinstance(message, Mapping):
        raise _malformed(f"it is {_type_name(message)}, not a RuntimeMessage or a mapping")
    if BRAND in message:
        return _from_envelope(message)
    event_type = _event_type(message.get("type", "message"), "type")
    committed = bool(commit_hook(message)) if commit_hook else event_type != "system"
    found = {**agent_sdk_messages.read(message), "session_committed": committed}
    return PendingChunk(event_type, _to_json(dict(message)), None, _validated_fields(found))


def _from_envelope(envelope: Mapping[str, Any]) -> PendingChunk:
    version = envelope[BRAND]
    if type(version) is not int or version != PROTOCOL_VERSION:
        raise _malformed(f"{BRAND} must be {PROTOCOL_VERSION}, the version that cornbot speaks")
    event_type = _event_type(envelope.get("event_type"), "event_type")
    payload = envelope.get("payload")
    if type(payload) is not dict:
        raise _malformed(f"payload must be a plain object, not {_type_name(payload)}")
    return PendingChunk(event_type, _to_json(payload), version, _validated_fields(envelope))


def _event_type(name: object, field: str) -> str:
    # The name is written as one line of a server-sent event stream.
    if not isinstance(name, str) or not 0 < len(name) <= 200 or not name.isprintable():
        raise _malformed(f"{field} must be one line of text, of 1 to 200 characters")
    if name in run_event_types.RESERVED:
        raise _malformed(f'{field} "{name}" is one that only the runtime may write')
    return name


def _to_json(payload: Json) -> str:
    try:
        return json.dumps(payload, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError) as error:
        raise _malformed(f"payload must hold only JSON ({error})") from None


def _validated_fields(given: Mapping[str, Any]) -> Json:
    """Validate the fields beside the payload, and return those that differ from their default."""
    persistence = given.get("persistence", "transient")
    if not isinstance(persistence, str) or persistence not in ("transient", "durable"):
        raise _malformed('persistence must be "transient" or "durable"')
    committed = given.get("session_committed", False)
    if not isinstance(committed, bool):
        raise _malformed(f"session_committed must be a boolean, not {_type_name(committed)}")
    kept: Json = {"persistence": persistence} if persistence == "durable" else {}
    if committed:
        kept["session_committed"] = True
    for name, kind, described in (("conversational", bool, "a boolean"), ("text", str, "a string")):
        if (value := given.get(name)) is not None:
            if not isinstance(value, kind):
                raise _malformed(f"{name} must be {described}, not {_type_name(value)}")
            kept[name] = value
    if (duration := given.get("api_duration_ms")) is not None:
        kept["api_duration_ms"] = _number(duration, "api_duration_ms")
    if (usage := given.get("usage")) is not None:
        if not isinstance(usage, Mapping):
            raise _malformed(f"usage must be a mapping, not {_type_name(usage)}")
        counts = {name: _number(usage[name], f"usage.{name}") for name in _USAGE if name in usage}
        kept["usage"] = {"total_tokens": sum(counts.values()), **counts}
        for name in _CACHE_USAGE:
            if usage.get(name):
                kept["usage"][name] = _number(usage[name], f"usage.{name}")
    return kept


def _number(value: object, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise _malformed(f"{name} must be a number, not {_type_name(value)}")
    if not 0 <= value < _MAX_NUMBER:
        raise _malformed(f"{name} must be a finite number, and not negative")
    return value


def _type_name(value: object) -> str:
    return "None" if value is None else f"a {type(value).__name__}"


def _malformed(reason: str) -> EnvelopeError:
    return EnvelopeError(f"The executor sent a malformed message: {reason}.")
