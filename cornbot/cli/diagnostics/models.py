"""Check each model with one very short turn, and check the voice transcription settings.

The request has a system prompt and a tool, like a real turn, because some servers answer a bare
question and refuse everything else.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator

from cornbot.cli.diagnostics.result import CheckResult
from cornbot.config.live_settings import LiveSettings
from cornbot.config.settings import Settings
from cornbot.core import run_event_types
from cornbot.core.clock import Clock
from cornbot.core.errors import CornbotError
from cornbot.core.executor_types import Message, ReadyModel, Tool, ToolCall, ToolResult, Turn
from cornbot.core.ids import new_id
from cornbot.core.model_output_envelope import RuntimeMessage
from cornbot.providers.answer_notices import WITHOUT_TOOLS
from cornbot.providers.registry import ExecutorRegistry

_TRIAL_CALLS = 1
# A small model may ignore "one word", and the check need not wait for the rest.
_ENOUGH_CHARACTERS = 100


async def _run_trial_tool(call: ToolCall) -> ToolResult:
    return ToolResult("ready")


_TRIAL_TOOL = Tool(
    "service_status",
    "Look up whether a service is running.",
    {"type": "object", "properties": {"name": {"type": "string", "description": "The service"}}},
    _run_trial_tool,
)


async def check_models(settings: Settings, clock: Clock) -> AsyncIterator[CheckResult]:
    for label in settings.models:
        yield await try_model(settings, label, clock)


async def try_model(settings: Settings, label: str, clock: Clock) -> CheckResult:
    subject, table = f"model {label}", settings.models[label]
    timeout_s = min(settings.limits.model_silence_s, 120)
    registry = ExecutorRegistry(LiveSettings(settings), clock)
    try:
        async with asyncio.timeout(timeout_s):
            ready = await registry.ready(label)
            started_at = clock.monotonic()
            takes_tools = await _run_trial_turn(ready, settings.chat.system_prompt)
            elapsed_s = clock.monotonic() - started_at
            # The notice about tools comes last, so a long answer is cut off before it.
            takes_tools = takes_tools and (await registry.ready(label)).takes_tools
    except TimeoutError:
        fix = f"Check that its server has the memory to load it, and models.{label}.base_url."
        return CheckResult("FAIL", subject, f"{table.name} said nothing in {timeout_s:g} s. {fix}")
    except CornbotError as error:
        text = str(error).replace("An operator can", "You can").replace("You can check", "Check")
        if table.provider == "openai" and table.base_url and "/v1" not in table.base_url:
            text += " For most servers, base_url must end in /v1."
        if table.provider == "ollama" and "could not be reached" in text:
            text += " `ollama serve` starts Ollama."
        return CheckResult("FAIL", subject, text)
    finally:
        await registry.close()
    context = f"its context is {ready.context_tokens:,} tokens"
    text = f"{table.name} answered in {elapsed_s:.1f} s; {context}."
    if not takes_tools:
        text += f" It {WITHOUT_TOOLS}. For those, choose another model."
    return CheckResult("ok" if takes_tools else "warn", subject, text)


async def _run_trial_turn(ready: ReadyModel, system_prompt: str) -> bool:
    """Ask for one word, with a system prompt and a tool. Return whether tools were accepted."""
    question = Message(new_id("msg"), "user", "Reply with the one word: ready")
    turn = Turn(
        (question,), system_prompt, (_TRIAL_TOOL,), new_id("conv"), False, ready.model, _TRIAL_CALLS
    )
    messages, written = ready.executor(turn), 0
    try:
        async for message in messages:
            if not isinstance(message, RuntimeMessage):
                continue
            if message.event_type == run_event_types.NOTICE:
                if message.payload.get("code") == "no_tools":
                    return False
            elif message.persistence == "transient":
                written += len(message.text or "")
            if written > _ENOUGH_CHARACTERS:
                break
    finally:
        if isinstance(messages, AsyncGenerator):
            await messages.aclose()
    return True
