"""Runs turns through the real registry and SDKs, against the scripted model."""

from dataclasses import dataclass, field
from pathlib import Path

import pytest

from cornbot.config.live_settings import LiveSettings
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.executor_types import Message, Turn
from cornbot.core.model_output_envelope import Record
from cornbot.providers.registry import ExecutorRegistry
from tests.support.model import PROVIDERS


def settings_with(models):
    return Settings(
        matrix={"user_id": "@bot:localhost"},
        access={"operators": []},
        storage={"dir": Path("state"), "vault": Path("vault")},
        models=models,
    )


@dataclass
class Answer:
    messages: list = field(default_factory=list)

    def of(self, event_type):
        return [message for message in self.messages if message.event_type == event_type]

    @property
    def streamed(self):
        return "".join(message.text for message in self.of("text.delta"))

    @property
    def text(self):
        return "\n\n".join(message.text for message in self.of("model.step") if message.text)

    @property
    def notices(self):
        return [message.text for message in self.of("notice")]

    @property
    def stored(self):
        """The message as the runtime would hand it back in a later history."""
        records = tuple(
            Record(m.event_type, m.payload, m.cornbot_protocol, m.conversational)
            for m in self.messages
            if m.persistence == "durable"
        )
        return Message("answer", "assistant", self.text, records=records)


class Driver:
    def __init__(self, model, provider):
        self.model, self.provider = model, provider
        self.live = LiveSettings(settings_with({}))
        self.registry = ExecutorRegistry(self.live, Clock())
        self.configure()

    def configure(self, provider=None, **settings):
        table = self.model.table(provider or self.provider, **settings)
        self.live.current = settings_with({"default": table})

    async def start(self, *history, tools=(), system="Be brief.", **turn):
        """Strings in `history` are the user's messages."""
        ready = await self.registry.ready("default")
        messages = tuple(Message("m", "user", m) if isinstance(m, str) else m for m in history)
        return ready.executor(Turn(messages, system, tuple(tools), "c", False, ready.model, **turn))

    async def ask(self, *history, **how):
        return Answer([message async for message in await self.start(*history, **how)])

    async def ask_until(self, event_type, *history, **how):
        """A turn that is cut just after its first message of this type."""
        answer, turn = Answer(), await self.start(*history, **how)
        while not answer.of(event_type):
            answer.messages.append(await anext(turn))
        await turn.aclose()
        return answer


@pytest.fixture(params=PROVIDERS)
def provider(request):
    return request.param


@pytest.fixture
async def driver(model, provider):
    driver = Driver(model, provider)
    yield driver
    await driver.registry.close()
