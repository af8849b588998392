"""One question to a model, outside any session: a topic, a summary."""

import asyncio
from collections import Counter

from cornbot.core.errors import ModelError
from cornbot.core.ids import RoomId, UserId, new_id
from cornbot.core.output import Output
from cornbot.core.protocols import ReadyModel
from cornbot.core.turn import Message, Turn
from cornbot.runtime.environment import Environment
from cornbot.runtime.execution import drive, with_retries
from cornbot.runtime.models import candidates
from cornbot.sessions.tokens import text_tokens
from cornbot.store import usage
from cornbot.store.chunks import Line


class Asker:
    def __init__(self, env: Environment) -> None:
        self._env = env

    async def ask(
        self, label: str, system: str, prompt: str, *, user: UserId | None, room: RoomId | None
    ) -> str:
        """Under the same access rules, budgets and queue as a turn. Raises TurnError."""
        env = self._env
        settings = env.settings.current
        labels = await env.db.read(lambda tx: candidates(tx, settings, label, user, room))

        async def attempt(model: ReadyModel) -> str:
            if text_tokens(system + prompt) > model.context_tokens - model.output_tokens:
                raise ModelError(f'The question does not fit the model "{model.model.label}".')
            question = Message(new_id("msg"), "user", prompt)
            turn = Turn((question,), system, (), new_id("conv"), False, model.model)
            async with env.models.seat(model.model.label, "cornbot"):
                text, spent = await _collect(model, turn, settings.limits.model_silence_s)
            await env.db.write(lambda tx: usage.add(tx, user, room, model.model.label, spent))
            return text

        return await with_retries(env.models, env.clock, labels, attempt)


async def _collect(model: ReadyModel, turn: Turn, seconds: float) -> tuple[str, Counter[str]]:
    output, spent = Output(), Counter[str]()

    async def receive(line: Line) -> None:
        spent.update(line.fields.get("usage", {}))
        if line.fields.get("conversational") is not False:
            output.add(line.event_type, line.durable, line.fields.get("text"))
        await asyncio.sleep(0)

    try:
        async with asyncio.timeout(seconds):
            await drive(model, turn, receive)
    except TimeoutError:
        raise ModelError(f"The model took more than {seconds:g} seconds.") from None
    return output.text, spent
