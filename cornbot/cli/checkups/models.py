"""Trials of the models, each with one very short turn."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator

from cornbot.cli.checkups.findings import Finding
from cornbot.config.live import LiveSettings
from cornbot.config.settings import Settings, VoiceSettings
from cornbot.core.clock import Clock
from cornbot.core.errors import CornbotError
from cornbot.core.ids import new_id
from cornbot.core.protocols import ReadyModel
from cornbot.core.turn import Message, Turn
from cornbot.executors.registry import Registry
from cornbot.media.voice import voice_problem


async def check_models(settings: Settings, clock: Clock) -> AsyncIterator[Finding]:
    for label in settings.models:
        yield await try_model(settings, label, clock)


def check_voice(voice: VoiceSettings) -> Iterator[Finding]:
    if problem := voice_problem(voice):
        yield Finding("FAIL", "voice", problem)
    else:
        yield Finding("ok", "voice", f"{voice.name} is set up; nothing was sent.")


async def try_model(settings: Settings, label: str, clock: Clock) -> Finding:
    subject, table = f"model {label}", settings.models[label]
    patience = min(settings.limits.model_silence_s, 120)
    registry = Registry(LiveSettings(settings), clock)
    try:
        async with asyncio.timeout(patience):
            ready = await registry.ready(label)
            began = clock.monotonic()
            await _first_words(ready)
            took = clock.monotonic() - began
    except TimeoutError:
        fix = f"Check that its server has the memory to load it, and models.{label}.base_url."
        return Finding("FAIL", subject, f"{table.name} said nothing in {patience:g} s. {fix}")
    except CornbotError as error:
        text = str(error).replace("An operator can check", "Check")
        if table.provider == "openai" and table.base_url and "/v1" not in table.base_url:
            text += " For most servers, base_url must end in /v1."
        return Finding("FAIL", subject, text)
    finally:
        await registry.close()
    text = f"{table.name} answered in {took:.1f} s; its context is {ready.context_tokens:,} tokens."
    return Finding("ok", subject, text)


async def _first_words(ready: ReadyModel) -> None:
    question = Message(new_id("msg"), "user", "Reply with the one word: ready")
    messages = ready.executor(Turn((question,), "", (), new_id("conv"), False, ready.model))
    try:
        async for message in messages:
            if getattr(message, "text", None):
                return
    finally:
        if isinstance(messages, AsyncGenerator):
            await messages.aclose()
