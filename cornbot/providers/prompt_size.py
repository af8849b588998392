"""Estimate how many tokens a prompt takes, and how many to leave for the answer."""

import json
from collections.abc import Sequence

from cornbot.core.executor_types import Model, Tool
from cornbot.core.ids import Json
from cornbot.core.token_estimates import message_tokens, text_tokens, tool_tokens
from cornbot.providers.conversation_format import Entry, Question, Step
from cornbot.providers.interface import Output, Prompt

# Even plain English averages under five characters for each token.
_MAX_CHARS_PER_TOKEN = 6


def output_reserve(model: Model) -> int:
    """Return how many tokens of the context to keep free for the answer."""
    context = model.context_tokens or 0
    return min(model.max_output_tokens or min(4096, context // 4), context // 2)


def preamble_tokens(system: str, tools: Sequence[Tool]) -> int:
    return text_tokens(system) + tool_tokens(tools)


def size(dialogue: Sequence[Entry]) -> int:
    """Estimate the tokens in a dialogue."""
    total = 0
    for entry in dialogue:
        if isinstance(entry, Question):
            total += message_tokens(entry.text, len(entry.images))
            continue
        total += message_tokens(entry.text)
        for call in entry.calls:
            arguments = json.dumps(call.arguments, ensure_ascii=False)
            total += message_tokens(call.name + arguments) + message_tokens(call.outcome.text)
    return total


def calibration_sample(prompt: Prompt, output: Output) -> Json:
    """Return the estimated and the reported prompt size, to be stored with the step.

    `token_estimates.calibration` uses these to correct later estimates. The result is empty if the
    prompt has pictures, or if the server's count is too low to be true. (Old versions of Ollama do
    not count a cached prefix.)
    """
    if any(isinstance(entry, Question) and entry.images for entry in prompt.dialogue):
        return {}
    results = (c.outcome.text for e in prompt.dialogue if isinstance(e, Step) for c in e.calls)
    characters = sum(map(len, (prompt.system, *(e.text for e in prompt.dialogue), *results)))
    if output.prompt_tokens * _MAX_CHARS_PER_TOKEN < characters:
        return {}
    estimate = preamble_tokens(prompt.system, prompt.tools) + size(prompt.dialogue)
    return {"calibration": {"estimated": estimate, "reported": output.prompt_tokens}}
