"""Turn what a model's server answered into an error that names the cause and the fix.

Servers agree neither on status codes nor on error codes: an empty account is a 400 at Anthropic,
a 402 at OpenRouter and a 429 at OpenAI. So most errors are recognised by their words. The
subclasses of ModelError here tell `ModelCaller` that a smaller request may succeed.
"""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from cornbot.core.clock import Clock
from cornbot.core.errors import ModelError
from cornbot.core.executor_types import Model

# What reading a stream raises when the server speaks some other protocol.
GARBLED = (ValueError, KeyError, IndexError, TypeError, AttributeError, RecursionError)

# A `retry_after` that is longer than the runtime will wait, so it tries the fallback model at once.
_NOT_SOON_S = 3600.0
_LONGEST_QUOTE = 300
_LONGEST_REASON = 4000

_OVERFLOW = re.compile(
    r"prompt is too long|context[ _](length|size|window|limit)|maximum model length"
    r"|too many (input )?tokens|input token count|input is too long|maximum prompt length",
    re.IGNORECASE,
)
_OVER_MINUTE_LIMIT = re.compile(r"request too large.*tokens per min", re.IGNORECASE)
_LIMIT_AND_REQUESTED = re.compile(r"Limit (\d{1,12}), Requested ([1-9]\d{0,11})")
_NO_CREDIT = re.compile(
    r"credit balance|insufficient[ _](quota|credits?|balance|funds)|(usage|spending|spend) limit"
    r"|billing.hard.limit|available credits|key limit exceeded"
    # Google's per-minute rate limit error begins with the same sentence as OpenAI's error for an
    # account without credit.
    r"|exceeded your current quota(?!.*(google|retry in))",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(
    r"(invalid|incorrect|bad|missing|expired) (x-)?(api[ _-]?)?key"
    r"|api[ _-]?key (is )?(not valid|invalid|expired)",
    re.IGNORECASE,
)
_QUOTED_KEY = re.compile(r"\b(sk-|gsk_|xai-|AIza)[\w*.-]{6,}|[\w-]{0,40}\*{3,}[\w-]*")
_NO_TOOLS = re.compile(
    r"(not support|no endpoints found that support) (tool|function)|enable-auto-tool-choice"
    r"|tools param requires"
    r"|(tools?|tool use|(tool|function) calling)\W* (is|are) not (supported|enabled)",
    re.IGNORECASE,
)
_NO_IMAGES = re.compile(r"image|\bvision|multi-?modal", re.IGNORECASE)
_STALE_REASONING = re.compile(
    r"invalid \W?(signature|data)\W? in \W?\w*thinking|encrypted content .*could not be"
    r"|(corrupted|invalid) thought.signature|thought.signature is not valid"
    r"|provided without its required|item with id .rs_",
    re.IGNORECASE,
)
_NEEDS_RESPONSES = re.compile(
    r"(use|only supported in) /?v1/responses|reasoning_effort\W* does not support \W?none",
    re.IGNORECASE,
)
# The HTTP status that an error code inside an OpenAI stream stands for.
_STREAM_STATUSES = {
    "rate_limit_exceeded": 429,
    "insufficient_quota": 402,
    "context_length_exceeded": 413,
    "data_residency_mismatch": 403,
}
_BAD_REQUEST_CODE = re.compile("invalid_|image|policy")


class Overflow(ModelError):
    """The prompt has more tokens than the server accepts."""

    accepted_share: float = 1.0
    """How much of the prompt would have been accepted, where the server says so."""


class ToolsRejected(ModelError):
    """The model cannot call tools."""


class ImagesRejected(ModelError):
    """The model cannot read pictures, or not these."""


class ReasoningRejected(ModelError):
    """The server refused reasoning that was sent back, for example because the prompt changed."""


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


def rejected_in_stream(model: Model, error: object) -> ModelError:
    """The error for an OpenAI-style error object that arrived after HTTP 200."""
    code = str(error.get("code")) if isinstance(error, dict) else ""
    if re.fullmatch("[0-9]{3}", code):
        status = int(code)
    else:
        status = _STREAM_STATUSES.get(code, 400 if _BAD_REQUEST_CODE.search(code) else 500)
    return rejected(model, status, {"error": error})


def rejected(model: Model, status: int, body: object, wait: float | None = None) -> ModelError:
    """The error for an HTTP error response. `wait` is its Retry-After, in seconds."""
    reason = _without_keys(" ".join(_reason(body).split()), model)
    quote = reason if len(reason) <= _LONGEST_QUOTE else f"{reason[:_LONGEST_QUOTE]}…"
    quoted = f' It said: "{quote}"' if reason else ""
    error = _classify(model, status, reason, quoted, wait)
    error.server_reason = reason
    # A server's reason may quote the prompt.
    error.log_text = str(error).removesuffix(quoted)
    return error


def _classify(
    model: Model, status: int, reason: str, quoted: str, wait: float | None
) -> ModelError:
    who, table = f'the model "{model.label}"', f"models.{model.label}"
    if status == 401 or (status in (400, 403) and _BAD_KEY.search(reason)):
        # The reason is left out because servers quote the key in it.
        return ModelError(
            f"The server of {who} turned down the API key (HTTP {status})."
            f" An operator can check {table}.api_key."
        )
    if _OVER_MINUTE_LIMIT.search(reason):
        return _over_minute_limit(model, reason, quoted)
    if status == 402 or (status < 500 and _NO_CREDIT.search(reason)):
        message = (
            f"The account that pays for {who} has run out of credit or reached its spending limit."
            f" An operator can add credit or raise the limit at the provider.{quoted}"
        )
        return ModelError(message, retryable=True, retry_after=_NOT_SOON_S)
    if status == 403:
        return ModelError(
            f"The server of {who} denied access (HTTP 403). An operator can check that"
            f' {table}.api_key is allowed to use "{model.name}".{quoted}'
        )
    if status == 429:
        message = f"The server of {who} is over its rate limit or quota. Try again later.{quoted}"
        return ModelError(message, retryable=True, retry_after=wait)
    if status == 413 or _OVERFLOW.search(reason):
        return Overflow(
            f"The conversation is too long for {who}. Send a shorter message or !clear;"
            f" an operator can set {table}.context_tokens to what the server allows.{quoted}"
        )
    if _NO_TOOLS.search(reason):
        return ToolsRejected(f"The server of {who} takes no tools.{quoted}")
    retryable = status in (408, 409) or status >= 500
    if retryable:
        message = f"The server of {who} failed (HTTP {status}). Try again later.{quoted}"
    else:
        message = f"The server of {who} {_refusal_and_fix(model, status, reason)}{quoted}"
    if _STALE_REASONING.search(reason):
        return ReasoningRejected(message, retryable=retryable, retry_after=wait)
    kind = ImagesRejected if _NO_IMAGES.search(reason.replace(model.name, "")) else ModelError
    return kind(message, retryable=retryable, retry_after=wait)


def retry_after(headers: Mapping[str, str], clock: Clock) -> float | None:
    """How many seconds the response asks us to wait, if it says."""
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


def _over_minute_limit(model: Model, reason: str, quoted: str) -> Overflow:
    """One request exceeds the account's tokens per minute, so waiting would not help."""
    error = Overflow(
        f'This request is larger than the account of the model "{model.label}" may send in one'
        " minute. Send a shorter message or !clear; an operator can lower context_tokens or"
        f" max_output_tokens in [models.{model.label}], or raise the limit at the provider."
        f"{quoted}",
        retryable=True,
        retry_after=_NOT_SOON_S,
    )
    if numbers := _LIMIT_AND_REQUESTED.search(reason):
        error.accepted_share = int(numbers[1]) / int(numbers[2])
    return error


def _refusal_and_fix(model: Model, status: int, reason: str) -> str:
    table = f"models.{model.label}"
    refused = f"refused the request (HTTP {status}). An operator can"
    if model.provider == "openai" and _NEEDS_RESPONSES.search(reason):
        return (
            f'{refused} set api = "responses" in [{table}], and remove any options that this API'
            " lacks, such as seed or stop."
        )
    if status == 404:
        other = f', or run "ollama pull {model.name}"' if model.provider == "ollama" else ""
        if model.api == "responses":
            other = ', or set api = "chat" if the server has no Responses API'
        return (
            f'has no model "{model.name}" (HTTP 404). An operator can check name and base_url in'
            f" [{table}]{other}."
        )
    for name in model.options:
        if re.search(f"['\"`]{re.escape(name)}['\"`]", reason):
            return f"{refused} change or remove {table}.options.{name}."
    return f"{refused} check [{table}]."


def _reason(body: object, depth: int = 8) -> str:
    """Return the message in a JSON error body, or "" for anything else, such as a proxy's page."""
    if depth and isinstance(body, list) and body:
        return _reason(body[0], depth - 1)  # Gemini wraps its error in a list.
    if not depth or not isinstance(body, dict):
        return ""
    if relayed := _relayed_reason(body.get("metadata"), depth):
        return relayed
    error = body.get("error") or body.get("message") or body.get("detail") or body.get("msg")
    return error if isinstance(error, str) else _reason(error, depth - 1)


def _relayed_reason(metadata: object, depth: int) -> str:
    """OpenRouter says only "Provider returned error", and puts the real one in `metadata.raw`."""
    raw = metadata.get("raw") if isinstance(metadata, dict) else None
    if isinstance(raw, str):
        with suppress(ValueError, RecursionError):
            raw = json.loads(raw)
    if isinstance(raw, str):
        return "" if raw.lstrip().startswith("<") else raw
    return _reason(raw, depth - 1)


def _without_keys(reason: str, model: Model) -> str:
    """Hide the API key, also where the server quotes only its ends."""
    if model.api_key:
        reason = reason.replace(model.api_key, "…")
    return _QUOTED_KEY.sub("…", reason[:_LONGEST_REASON])
