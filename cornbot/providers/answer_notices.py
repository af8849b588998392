"""The notices for an answer that is cut off, refused, empty, or made without tools or pictures."""

from collections.abc import Iterator, Sequence

from cornbot.core import run_event_types
from cornbot.core.errors import ModelError
from cornbot.core.executor_types import Message, Turn
from cornbot.core.model_output_envelope import RuntimeMessage
from cornbot.providers.conversation_format import Finish, payloads

WITHOUT_TOOLS = (
    "cannot use tools, so it cannot set reminders, use a workspace, save notes by itself, "
    "or run searches"
)
"""What `!status` and `cornbot doctor` say about a model that cannot use tools."""

_TEXTS = {
    "length": (
        "The answer was cut off at the model's length limit. Ask it to continue, or an operator"
        " can raise models.{label}.max_output_tokens."
    ),
    "refusal": "The model declined to go on with this answer, and will not see it again.",
    "tool_limit": (
        "The model was stopped at the limit of {limit} tool calls in one turn (limits.tool_calls)."
        " Ask it to continue."
    ),
    "no_tools": (
        'The model "{label}" cannot use tools, so it answers without them. !model lists the others.'
    ),
    "no_images": (
        'The model "{label}" would not take the pictures in this conversation, so it answered'
        " without them."
    ),
}
# These stay true for the rest of the conversation, so repeating them would only annoy.
_SAID_ONCE = ("no_tools", "no_images")


def not_yet_shown(codes: Sequence[str], turn: Turn) -> Iterator[RuntimeMessage]:
    """Yield the notice for each code, unless the user has already been shown it."""
    for code in codes:
        text = _TEXTS[code].format(label=turn.model.label, limit=turn.max_tool_calls)
        payload = {"code": code, "model": turn.model.label, "text": text}
        earlier = turn.history if code in _SAID_ONCE else turn.history[-1:]
        if not any(payload in _notice_payloads(message) for message in earlier):
            yield RuntimeMessage(
                run_event_types.NOTICE, payload, "durable", conversational=False, text=f"*({text})*"
            )


def _notice_payloads(message: Message) -> list[object]:
    return list(payloads(message.records, run_event_types.NOTICE))


def no_answer(finish: Finish, label: str) -> ModelError:
    """The error for a model that ended its turn without any text."""
    if finish == "refusal":
        return ModelError(
            f'The model "{label}" declined to answer, and will not see that message again.'
            " Try putting it another way. If it declines everything, !clear starts afresh."
        )
    if finish == "length":
        return ModelError(
            f'The model "{label}" reached its length limit before it had written any answer.'
            f" Ask for less, or an operator can raise models.{label}.max_output_tokens."
        )
    return ModelError(f'The model "{label}" gave an empty answer. Try !retry, or other words.')
