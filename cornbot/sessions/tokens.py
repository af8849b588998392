"""How many tokens a text may take, estimated from above without the model's tokenizer."""

import json
import math
import string
from collections.abc import Iterable

from cornbot.core.entry import Entry
from cornbot.core.turn import Tool

MOST_CHARS_PER_TOKEN = 3.5
_PROSE = (string.ascii_letters + " ").encode()
_ASCII = bytes(range(128))
_PER_MESSAGE = 6
_PER_RECORD = 200
_PER_IMAGE = 1600


def text_tokens(text: str) -> int:
    data = text.encode(errors="replace")
    # Digits and punctuation often take a token each, and other scripts one for two bytes.
    dense = data.translate(None, _PROSE)
    foreign = len(dense.translate(None, _ASCII))
    prose = len(data) - len(dense)
    return math.ceil(prose / MOST_CHARS_PER_TOKEN + len(dense) - foreign / 2)


def entry_tokens(entry: Entry) -> int:
    said = text_tokens(f"{entry.sender_name or ''}{entry.quote or ''}{entry.text}")
    if len(entry.records) > 1:
        # Tool work, of which executors shorten whatever is too long to fit.
        payloads = (json.dumps(record.payload, ensure_ascii=False) for record in entry.records)
        said += sum(min(text_tokens(payload), _PER_RECORD) for payload in payloads)
    return said + _PER_MESSAGE + _PER_IMAGE * len(entry.images)


def tool_tokens(tools: Iterable[Tool]) -> int:
    # Tokenizers merge JSON's punctuation, which the estimate for chat text would count singly.
    return sum(len(f"{t.name}{t.description}{json.dumps(t.parameters)}") // 3 + 8 for t in tools)
