"""Estimate token counts without the model's tokenizer.

The estimates assume an inefficient tokenizer, so they are usually too high: up to three times for
Russian. `calibration` corrects them from what the provider counted earlier in the conversation.
"""

import json
import math
import string
from collections.abc import Iterable, Sequence

from cornbot.core import run_event_types
from cornbot.core.executor_types import Message, Model, Tool
from cornbot.core.session_types import Entry

MOST_CHARS_PER_TOKEN = 3.5
_PROSE = (string.ascii_letters + " ").encode()
_ASCII = bytes(range(128))
_PER_MESSAGE = 6
_PER_RECORD = 200
_PER_IMAGE = 1600
# Shorter prompts are not used for calibration, because the provider's fixed overhead distorts them.
_MIN_SAMPLE_TOKENS = 1000
_MIN_RATIO, _MAX_RATIO = 0.15, 2.5
_SAFETY_MARGIN = 1.05
# The factor is rounded to this step. If it changed on every turn, the history would start at a
# different message each time, which defeats the provider's prompt cache.
_FACTOR_STEP = 0.05


def text_tokens(text: str) -> int:
    data = text.encode(errors="replace")
    # Digits and punctuation often take one token each. Non-ASCII text takes one per two bytes.
    dense = data.translate(None, _PROSE)
    non_ascii = len(dense.translate(None, _ASCII))
    prose = len(data) - len(dense)
    return math.ceil(prose / MOST_CHARS_PER_TOKEN + len(dense) - non_ascii / 2)


def message_tokens(text: str, images: int = 0) -> int:
    """Estimate one message of a prompt, with the markup that a provider puts around it."""
    return _PER_MESSAGE + text_tokens(text) + _PER_IMAGE * images


def entry_tokens(entry: Entry) -> int:
    text = f"{entry.sender_name or ''}{entry.quote or ''}{entry.text}"
    tokens = message_tokens(text, len(entry.images))
    if len(entry.records) > 1:
        # These are tool calls and results. Each is capped, as executors truncate long ones.
        payloads = (json.dumps(record.payload, ensure_ascii=False) for record in entry.records)
        tokens += sum(min(text_tokens(payload), _PER_RECORD) for payload in payloads)
    return tokens


def calibration(history: Sequence[Entry | Message], model: Model) -> float:
    """Return the factor that converts estimates into this model's tokens, or 1 if unknown.

    The factor comes from the model's latest call in this conversation, because it depends on the
    language as much as on the model. The counts are stored with the answer, so they survive a
    restart.
    """
    records = (record for message in reversed(history) for record in reversed(message.records))
    for record in records:
        if record.event_type != run_event_types.MODEL_STEP:
            continue
        match record.payload:
            case {"model": name, "calibration": {"estimated": int(ours), "reported": int(theirs)}}:
                if name != model.name or ours < _MIN_SAMPLE_TOKENS:
                    continue
                if _MIN_RATIO <= theirs / ours <= _MAX_RATIO:
                    return math.ceil(theirs / ours * _SAFETY_MARGIN / _FACTOR_STEP) * _FACTOR_STEP
    return 1.0


def tool_tokens(tools: Iterable[Tool]) -> int:
    # `text_tokens` would overestimate here, because tokenizers merge JSON's punctuation.
    return sum(len(f"{t.name}{t.description}{json.dumps(t.parameters)}") // 3 + 8 for t in tools)


def shorten_middle(text: str, tokens: int) -> str:
    """Return the text, with its middle cut out if that is needed to fit into `tokens`."""
    keep = len(text) // 2
    shortened = text
    while keep and text_tokens(shortened) > tokens:
        keep = keep * 9 // 10
        shortened = f"{text[:keep]} […] {text[len(text) - keep :]}"
    return shortened


def start_within(text: str, tokens: int) -> str:
    """Return as much of the start of a text as fits in `tokens`."""
    text = text[: int(tokens * MOST_CHARS_PER_TOKEN)]
    while text and (size := text_tokens(text)) > tokens:
        text = text[: int(len(text) * 0.98 * tokens / size)]
    return text
