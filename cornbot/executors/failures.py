"""Turns what a model's server answered into an error that a person can act on."""

import math
import re
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

from cornbot.core.clock import Clock
from cornbot.core.errors import ModelError
from cornbot.core.turn import Model

# What reading a stream raises when the server speaks some other protocol.
GARBLED = (ValueError, KeyError, IndexError, TypeError, AttributeError, RecursionError)

# Servers have no codes for these, only words.
_OVERFLOW = re.compile(
    r"prompt is too long|context[ _](length|size|window|limit)|maximum model length"
    r"|too many (input )?tokens|input token count|input is too long|maximum prompt length",
    re.IGNORECASE,
)
_NO_TOOLS = re.compile(
    r"(not support|no endpoints found that support) (tool|function)|enable-auto-tool-choice"
    r"|tools param requires|(tools?|tool use|(tool|function) calling)\W* (is|are) not supported",
    re.IGNORECASE,
)
_NO_IMAGES = re.compile(r"image|\bvision|multi-?modal", re.IGNORECASE)
_STALE_REASONING = re.compile(r"invalid \W?(signature|data)\W? in \W?\w*thinking", re.IGNORECASE)


class Overflow(ModelError):
    """The server counted more tokens than its context holds."""


class ToolsRejected(ModelError):
    pass


class ImagesRejected(ModelError):
    pass


class ReasoningRejected(ModelError):
    """Signed reasoning holds only while all that came before it is unchanged."""


def unreachable(model: Model) -> ModelError:
    return ModelError(
        f'The server of the model "{model.label}" could not be reached. An operator can check that'
        f" it is running, and that models.{model.label}.base_url is right.",
        retryable=True,
    )


def broke_off(model: Model) -> ModelError:
    return ModelError(
        f'The connection to the model "{model.label}" broke before its answer was complete.'
        f" Try again; if it keeps happening, an operator can check models.{model.label}.base_url.",
        retryable=True,
    )


def garbled(model: Model) -> ModelError:
    return ModelError(
        f'The server of the model "{model.label}" sent something that is not an answer in the'
        f" {model.provider} protocol. An operator can check provider and base_url in"
        f" [models.{model.label}]."
    )


def rejected(model: Model, status: int, body: object, wait: float | None = None) -> ModelError:
    """For an HTTP error, or an error inside the stream under the status that it stands for."""
    reason = _reason(body, model)
    said = f' It said: "{reason}"' if reason else ""
    who, table = f'the model "{model.label}"', f"models.{model.label}"
    if status in (401, 403):
        # The reason is left out because servers quote the key in it.
        return ModelError(
            f"The server of {who} turned down the API key (HTTP {status})."
            f" An operator can check {table}.api_key."
        )
    if status == 429:
        message = f"The server of {who} is over its rate limit or quota. Try again later.{said}"
        return ModelError(message, retryable=True, retry_after=wait)
    if status == 413 or _OVERFLOW.search(reason):
        return Overflow(
            f"The conversation is too long for {who}. Send a shorter message or /clear;"
            f" an operator can set {table}.context_tokens to what the server allows.{said}"
        )
    if _NO_TOOLS.search(reason):
        return ToolsRejected(f"The server of {who} takes no tools.{said}")
    retryable = status in (408, 409) or status >= 500
    if retryable:
        message = f"The server of {who} failed (HTTP {status}). Try again later.{said}"
    elif status == 404:
        pull = f', or run "ollama pull {model.name}"' if model.provider == "ollama" else ""
        message = (
            f'The server of {who} has no model "{model.name}" (HTTP 404). An operator can check'
            f" name and base_url in [{table}]{pull}.{said}"
        )
    else:
        message = (
            f"The server of {who} refused the request (HTTP {status})."
            f" An operator can check [{table}].{said}"
        )
    if _STALE_REASONING.search(reason):
        return ReasoningRejected(message)
    kind = ImagesRejected if _NO_IMAGES.search(reason.replace(model.name, "")) else ModelError
    return kind(message, retryable=retryable, retry_after=wait)


def retry_after(headers: Mapping[str, str], clock: Clock) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        value = headers.get(name, "")
        try:
            seconds = float(value) * unit
        except ValueError:
            try:
                seconds = parsedate_to_datetime(value).timestamp() - clock.now()
            except (ValueError, OverflowError):
                continue
        if math.isfinite(seconds):
            return max(seconds, 0.0)
    return None


def _reason(body: object, model: Model) -> str:
    if isinstance(body, list) and body:
        return _reason(body[0], model)  # Gemini wraps its error in a list.
    # Anything but a JSON error is some proxy's page, and not worth showing.
    if not isinstance(body, dict):
        return ""
    error = body.get("error") or body.get("message") or body.get("detail")
    if not isinstance(error, str):
        return _reason(error, model)
    text = " ".join(error.replace(model.api_key or "\0", "…").split())
    return text if len(text) <= 300 else f"{text[:300]}…"
