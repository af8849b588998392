"""Identifiers, typed so that one cannot be passed as another."""

import hashlib
import secrets
from typing import Any, NewType

RoomId = NewType("RoomId", str)
EventId = NewType("EventId", str)
UserId = NewType("UserId", str)
SessionKey = NewType("SessionKey", str)
RunId = NewType("RunId", str)
MessageId = NewType("MessageId", str)

Json = dict[str, Any]


def localpart_of(user: str) -> str:
    return user[1:].partition(":")[0]


def server_of(user: str) -> str:
    return user.partition(":")[2]


def is_matrix_event(input_id: str) -> bool:
    """Whether an input's id is a Matrix event id. cornbot makes up the ids of scheduled prompts."""
    return input_id.startswith("$")


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


def derived_id(prefix: str, *sources: str) -> str:
    """Return an id that depends only on `sources`, so that a repeated action reuses its id."""
    digest = hashlib.sha256("\r".join(sources).encode(errors="surrogatepass"))
    return f"{prefix}_{digest.hexdigest()[:24]}"
