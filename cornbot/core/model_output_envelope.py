"""The envelope in which an executor yields a model's output, and the record stored from it.

An executor is the code that calls a model. Executors that follow the older V1 contract yield bare
messages without an envelope. See docs/executors.md.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

PROTOCOL_VERSION = 2
BRAND = "cornbot_protocol"
"""A mapping with this key is an envelope, and its value is the protocol version."""


class Usage(TypedDict, total=False):
    """Token counts, named as in OpenAI's API."""

    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    cached_tokens: int
    """The part of `prompt_tokens` that was read from the provider's cache."""
    cache_write_tokens: int
    """The part of `prompt_tokens` that was written to the provider's cache."""
    cache_write_1h_tokens: int
    """The part of `cache_write_tokens` that is kept for an hour, which costs more."""


@dataclass(frozen=True, slots=True)
class RuntimeMessage:
    """One message that an executor yields. The runtime interprets every field except `payload`."""

    event_type: str
    payload: dict[str, Any]
    persistence: Literal["transient", "durable"] = "transient"
    usage: Usage | Mapping[str, float] | None = None
    """What this message adds to the run's usage."""
    api_duration_ms: float | None = None
    session_committed: bool = False
    conversational: bool | None = None
    text: str | None = None
    """What a person is shown: a delta if transient, the whole message if durable."""
    cornbot_protocol: int = PROTOCOL_VERSION


@dataclass(frozen=True, slots=True)
class Record:
    """A durable message as it is stored.

    `protocol` is the envelope's version, or None for a message of the V1 contract.
    """

    event_type: str
    payload: dict[str, Any]
    protocol: int | None = None
    conversational: bool | None = None


def is_conversation_message(record: Record) -> bool:
    """Whether a stored record shows that the executor has a conversation to resume."""
    if record.protocol is not None and record.conversational is not None:
        return record.conversational
    # A V1 record's event type is its message's `type` field, so the payload need not be read.
    return record.event_type in ("user", "assistant")
