"""The web feature on a real database, without a model or a homeserver."""

from pathlib import Path
from types import SimpleNamespace

from cornbot.config.live_settings import LiveSettings
from cornbot.config.settings import Settings
from cornbot.core.executor_types import ToolCall
from cornbot.core.ids import new_id
from cornbot.core.session_types import Entry
from cornbot.db import outbox, sessions
from cornbot.feature import ResolvedTurn, TurnContext
from cornbot.features.web.feature import Web
from cornbot.media.decoding import DecodingBudget

ROOM, KIM, SAM = "!room:localhost", "@kim:localhost", "@sam:localhost"


def settings(web=None, **limits):
    return Settings.model_validate(
        {
            "matrix": {"user_id": "@bot:localhost"},
            "access": {"operators": [KIM], "users": [SAM]},
            "models": {"default": {"provider": "plugin", "name": "agent"}},
            "storage": {"dir": Path("/unused"), "vault": Path("/unused")},
            "web": web or {},
            "limits": limits,
        }
    )


def message(text, sender=KIM, **fields):
    event = f"${new_id('event')}"
    return Entry(event, "user", text, sender, **{"event_id": event, **fields})


class Harness:
    def __init__(self, db):
        self.db, self.live = db, LiveSettings(settings())
        self.web = Web(SimpleNamespace(decoders=DecodingBudget(), settings=self.live, db=db))

    def configure(self, web=None, **limits):
        self.live.current = settings(web, **limits)

    async def turn(self, *inputs, history=(), user=KIM, answer=None):
        """Return the turn's prompt as `text`, and its tools as functions."""

        def open_session(tx):
            sessions.ensure(tx, ROOM, ROOM)
            return sessions.get(tx, ROOM)

        async def resolved():
            return ResolvedTurn(["default"], None, history)

        def as_function(tool):
            return lambda **arguments: tool.run(ToolCall(new_id("call"), tool.name, arguments))

        session, answer = await self.db.write(open_session), answer or new_id("msg")
        turn = TurnContext(self.db, "run", answer, session, user, inputs, resolved, None)
        text = "\n".join(part.text for part in await self.web.prompt(turn))
        tools = {tool.name: as_function(tool) for tool in await self.web.tools(turn)}
        return SimpleNamespace(text=text, tools=list(tools), **tools)

    async def notices(self):
        contents = await self.db.read(lambda tx: outbox.unsent_contents(tx, ROOM))
        return [content["body"] for content in contents]
