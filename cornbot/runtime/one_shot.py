"""Ask a model one question outside any session, such as for a topic or a summary."""

import asyncio
from contextlib import aclosing
from dataclasses import replace

from cornbot.core import token_usage
from cornbot.core.errors import ModelError
from cornbot.core.executor_types import Message, ReadyModel, Turn
from cornbot.core.ids import RoomId, UserId, new_id
from cornbot.core.model_output_envelope import Usage
from cornbot.core.run_types import AnswerText
from cornbot.core.token_estimates import text_tokens
from cornbot.db import usage
from cornbot.db.run_log import PendingChunk
from cornbot.providers.pricing import cost_of
from cornbot.runtime.allowed_models import allowed_models
from cornbot.runtime.executor_calls import model_attempts, stream_executor
from cornbot.runtime.model_silence_watchdog import Watchdog
from cornbot.runtime.run_dependencies import Environment


class OneShotPrompt:
    """Asks a model under the same access rules, budgets and queue as a turn."""

    def __init__(self, env: Environment) -> None:
        self._env = env

    async def ask(
        self, label: str, system: str, prompt: str, *, user: UserId | None, room: RoomId | None
    ) -> str:
        """Return the answer of the model, or of a fallback. Raises TurnError."""
        env, text = self._env, ""
        settings = env.settings.current
        labels = await env.db.read(lambda tx: allowed_models(tx, settings, label, user, room))
        async for attempt in model_attempts(env.models, env.clock, labels):
            with attempt.catching_errors:
                model = await env.models.ready(attempt.label)
                text = await self._call_model(model, system, prompt, user, room)
        return text

    async def _call_model(
        self, model: ReadyModel, system: str, prompt: str, user: UserId | None, room: RoomId | None
    ) -> str:
        env, label = self._env, model.model.label
        if text_tokens(system + prompt) > model.context_tokens - model.output_tokens:
            raise ModelError(f'The question does not fit the model "{label}".')
        question = Message(new_id("msg"), "user", prompt)
        watchdog, silence_s = Watchdog(env.clock), env.settings.current.limits.model_silence_s
        calls, text = list[Usage](), None
        turn = Turn((question,), system, (), new_id("conv"), False, model.model)
        turn = replace(turn, on_activity=watchdog.record_output, on_usage=calls.append)
        try:
            async with env.models.permit(label, "cornbot") as permit:
                with watchdog.watching(permit, env.models.server_queue(model.model)):
                    text = await _collect(model, turn, watchdog, silence_s)
        finally:
            # A call that failed half way is billed too.
            if calls or text is not None:
                spent = [dict(call) for call in calls]
                cost = await cost_of(env.settings.current.models.get(label), spent, env.clock.now())
                total = token_usage.sum_calls(spent)
                await env.db.write(lambda tx: usage.add(tx, user, room, label, total, cost))
        return text


async def _collect(model: ReadyModel, turn: Turn, watchdog: Watchdog, silence_s: float) -> str:
    output, deadline = AnswerText(), asyncio.timeout(None)

    async def receive(line: PendingChunk) -> None:
        watchdog.record_output()
        # The time limit starts with the answer, so waiting behind other requests does not count.
        if deadline.when() is None:
            deadline.reschedule(asyncio.get_running_loop().time() + silence_s)
        if spent := line.fields.get("usage"):
            turn.on_usage(spent)
        if line.fields.get("conversational") is not False:
            output.add(line.event_type, line.durable, line.fields.get("text"))
        await asyncio.sleep(0)

    async def answer() -> None:
        try:
            async with deadline, aclosing(stream_executor(model, turn)) as lines:
                async for line in lines:
                    await receive(line)
        except TimeoutError:
            raise ModelError(f"The model took more than {silence_s:g} seconds.") from None

    answering = asyncio.create_task(answer())
    timeout = asyncio.create_task(watchdog.run(silence_s))
    try:
        done, _ = await asyncio.wait([answering, timeout], return_when=asyncio.FIRST_COMPLETED)
    finally:
        answering.cancel()
        timeout.cancel()
        await asyncio.gather(answering, timeout, return_exceptions=True)
    (answering if answering in done else timeout).result()
    return output.text
