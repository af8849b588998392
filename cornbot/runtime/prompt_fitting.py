"""Fit a turn's prompt parts, tools and history into one model's context."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cornbot.core.executor_types import ReadyModel, Tool
from cornbot.core.ids import MessageId
from cornbot.core.session_types import Entry
from cornbot.core.token_estimates import calibration, entry_tokens, text_tokens, tool_tokens
from cornbot.feature import Place, PromptPart, TurnAdditions
from cornbot.sessions import history_window

# Optional tools may take this share of the context that the system prompt leaves.
_OPTIONAL_TOOLS_SHARE = 0.25
_CONTEXT_TAG = re.compile(r"<(?=/?context\s*>)", re.IGNORECASE)
_CONTEXT_REPLY = Entry(MessageId("turn-context-read"), "assistant", "How can I help?")


@dataclass(frozen=True, slots=True)
class FittedPrompt:
    """What one model is given for one turn."""

    system: str
    tools: Sequence[Tool]
    entries: Sequence[Entry]
    oversized_tools: tuple[str, ...]
    """The essential tools that were left out, because they would have filled the context."""


def fit_prompt(
    model: ReadyModel,
    system_prompt: str,
    additions: TurnAdditions,
    front: Sequence[Entry],
    entries: Sequence[Entry],
    asked: int,
) -> FittedPrompt:
    """Choose what the model is given.

    `front` and the last `asked` of `entries` always stay, as do the system prompt and the
    essential tools. The space that is left goes to optional tools, then to the parts that stand
    beside the question, then to older turns. Raises Refused if the question does not fit.
    """
    factor = calibration(entries, model.model)
    context = int(model.context_tokens / factor)
    parts = [
        part
        for part in additions.parts
        if part.text and text_tokens(part.text) <= part.context_share * context
    ]
    system_parts = (part.text for part in parts if part.place is Place.SYSTEM)
    system = "\n\n".join(filter(None, (system_prompt, *system_parts)))
    room = int((model.context_tokens - model.output_tokens) / factor) - text_tokens(system)
    tools = choose_tools(additions.tools, room * _OPTIONAL_TOOLS_SHARE)
    oversized = find_oversized_tools(tools, room)
    tools = [tool for tool in tools if tool.name not in oversized]
    room -= tool_tokens(tools)

    spare = room - history_window.total_tokens((*front, *entries[-asked:]))
    # A model that cannot use tools is usually a small one, and tends to copy the context block as
    # its answer. An assistant reply between that block and the question prevents this.
    reply = [] if model.takes_tools else [_CONTEXT_REPLY]
    beside = _beside_question(parts, spare - history_window.total_tokens(reply))
    beside += reply if beside else []
    fitted = history_window.fit(
        front, entries, asked, room - history_window.total_tokens(beside), factor
    )
    split = max(len(fitted) - asked, len(front))
    return FittedPrompt(system, tools, [*fitted[:split], *beside, *fitted[split:]], oversized)


def choose_tools(tools: Sequence[Tool], tokens: float) -> list[Tool]:
    """Keep the essential tools, and the optional ones that fit in `tokens`.

    The lowest priority is dropped first. Tools of one priority are dropped together, because they
    tend to belong together.
    """
    optional = [tool for tool in tools if not tool.essential]
    while optional and tool_tokens(optional) >= tokens:
        lowest = min(tool.priority for tool in optional)
        optional = [tool for tool in optional if tool.priority > lowest]
    return [tool for tool in tools if tool.essential or tool in optional]


def _beside_question(parts: Sequence[PromptPart], tokens: int) -> list[Entry]:
    """Return one message with the parts that fit in `tokens`, or no message."""
    texts: list[str] = []
    for text in (part.text for part in parts if part.place is Place.QUESTION):
        if entry_tokens(_context_message([*texts, text])) <= tokens:
            texts.append(text)
    return [_context_message(texts)] if texts else []


def _context_message(texts: Sequence[str]) -> Entry:
    # Providers join this message to the question, so tags show the model where the user's own words
    # begin. Such tags in the text are escaped, so that a web page or a room's topic cannot close
    # the block.
    body = _CONTEXT_TAG.sub("&lt;", "\n\n".join(texts))
    return Entry(history_window.TURN_CONTEXT_ID, "user", f"<context>\n{body}\n</context>")


def find_oversized_tools(tools: Iterable[Tool], room: int) -> tuple[str, ...]:
    """Name the tools to leave out, largest first, so that a quarter of `room` stays free.

    Otherwise a large schema would leave no room for a message, and every turn would be refused.
    """
    sizes = sorted((tool_tokens([tool]), tool.name) for tool in tools)
    excess, names = sum(size for size, _ in sizes) - room * 3 // 4, []
    while sizes and excess > 0:
        size, name = sizes.pop()
        excess -= size
        names.append(name)
    return tuple(names)
