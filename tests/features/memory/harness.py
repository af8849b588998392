"""Rooms and people around the real features, with events delivered by hand and a set clock."""

from contextlib import asynccontextmanager
from itertools import count
from types import SimpleNamespace

from cornbot.app import open_app
from cornbot.chat.message_erasure import erase_messages
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.executor_types import ReadyModel
from cornbot.core.health import Health
from cornbot.core.session_types import Entry, session_key
from cornbot.db import queue, rooms, sessions, transcript
from cornbot.db.sqlite import SqliteDatabase
from cornbot.feature import EraseMessages, Place, ResolvedTurn, TurnContext
from cornbot.features.archive import undo_clear_queries
from cornbot.features.archive.archive_writer import ArchiveWriter
from cornbot.features.archive.feature import Archive
from cornbot.features.memory import index_change_queue, on_off_modes
from cornbot.features.memory.feature import Memory
from cornbot.matrix import events
from cornbot.matrix.inbox import IncomingEvent

BOT, ANN, BEN = "@bot:x", "@ann:x", "@ben:x"
HOME = "!home:x"


class SetClock(Clock):
    time = 1_772_000_000.0

    def now(self):
        return self.time


class Harness:
    def __init__(self, app, folder):
        self.app, self.db, self.clock, self.folder = app, app.db, app.clock, folder
        self.memory, self.vault = app.features.get(Memory), app.features.get(Archive).vault
        self._numbers = count()

    def new_id(self):
        return f"$e{next(self._numbers)}"

    def configure(self, **tables):
        self.app.settings.current = settings_for(self.folder, **tables)

    def deliver(self, tx, room, sender, kind, content, *, late_s=0, **fields):
        raw = {"event_id": self.new_id(), "sender": sender, "type": kind, "content": content}
        raw["origin_server_ts"] = int((tx.now - late_s) * 1000)
        event = events.parse(room, raw | fields)
        self.memory.on_event(tx, IncomingEvent(event, True, bool(late_s), late_s))
        return event

    async def write(self, change):
        self.clock.time += 1
        return await self.db.write(change)

    async def set_state(self, room, kind, content, key=""):
        def change(tx):
            previous = rooms.state(tx, room, kind, key)
            unsigned = {"prev_content": previous.content} if previous else {}
            rooms.put_state(tx, room, kind, key, BOT, content)
            self.deliver(tx, room, BOT, kind, content, state_key=key, unsigned=unsigned)

        await self.write(change)

    async def set_member(self, room, user, membership="join"):
        await self.set_state(room, "m.room.member", {"membership": membership}, user)

    async def add_room(self, room, *people):
        await self.write(lambda tx: rooms.set_membership(tx, room, "join"))
        await self.set_state(room, "m.room.join_rules", {"join_rule": "invite"})
        await self.set_state(room, "m.room.history_visibility", {"history_visibility": "shared"})
        for user in (BOT, *people):
            await self.set_member(room, user)

    async def set_mode(self, mode, room=HOME, thread=None):
        def change(tx):
            on_off_modes.set_mode(tx, room, thread, on_off_modes.Mode(mode))
            index_change_queue.add_changes(tx, index_change_queue.ChangeKind.MODE, [room])

        await self.write(change)

    async def say(self, *texts, room=HOME, thread=None, sender=ANN, late_s=0, **fields):
        """Store messages, and return the id of the last."""

        def change(tx):
            key = session_key(room, thread)
            sessions.ensure(tx, key, room, thread)
            for text in texts:
                content = {"msgtype": "m.text", "body": text}
                if thread:
                    content["m.relates_to"] = {"rel_type": "m.thread", "event_id": thread}
                event = self.deliver(tx, room, sender, "m.room.message", content, late_s=late_s)
                role, author = ("assistant", None) if sender == BOT else ("user", sender)
                entry = Entry(event.id, role, text, author, event_id=event.id, **fields)
                transcript.append(tx, key, [entry])
            return event.id

        return await self.write(change)

    async def clear(self, room=HOME, thread=None):
        key = session_key(room, thread)
        await self.write(lambda tx: sessions.ensure(tx, key, room, thread))
        archived = await ArchiveWriter(self.db, self.vault).archive(key)
        if archived:
            await self.write(lambda tx: undo_clear_queries.clear(tx, key, self.new_id()))
        return archived

    async def redact(self, event, room=HOME):
        def change(tx):
            for key, entry in transcript.copies_of(tx, event):
                transcript.remove(tx, key, [entry.id])
            erase_messages(tx, self.app.features, EraseMessages(room, [event], []))

        await self.write(change)

    async def queue_redaction(self, event, room=HOME):
        kind = queue.ItemKind.REDACTION
        item = queue.QueuedCorrection(room, self.new_id(), kind, ANN, "", target=event)
        await self.write(lambda tx: queue.add(tx, item))

    async def turn(self, question, room=HOME, thread="$new", labels=("default",), context=32000):
        key = session_key(room, thread)

        def read(tx):
            sessions.ensure(tx, key, room, thread)
            return sessions.get(tx, key), transcript.all_messages(tx, key)

        session, history = await self.write(read)
        model = self.app.settings.current.models[labels[0]].as_model(labels[0])

        async def resolved():
            return ResolvedTurn(labels, ReadyModel(model, None, context, 512, False), history)

        inputs = [Entry(self.new_id(), "user", question, ANN)]
        return TurnContext(self.db, "run", self.new_id(), session, ANN, inputs, resolved, None)

    async def given(self, question, **where):
        """The record that a turn is given for this question."""
        parts = await self.memory.prompt(await self.turn(question, **where))
        return "".join(part.text for part in parts if part.place is Place.QUESTION)

    async def recalled(self, query, **where):
        """What the `recall` tool returns."""
        turn = await self.turn("Look it up", **where)
        await self.memory.indexer.catch_up(0)
        tools = await self.memory.tools(turn)
        call = SimpleNamespace(arguments={"query": query})
        return (await tools[0].run(call)).text if tools else ""

    async def files_holding(self, words):
        await self.app.features.finish_erasure()
        await self.db.scrub()
        files = (path for path in self.folder.rglob("*") if path.is_file())
        return sorted(path.name for path in files if words.encode() in path.read_bytes())


def edit_of(event, text):
    return {
        "m.relates_to": {"rel_type": "m.replace", "event_id": event},
        "m.new_content": {"msgtype": "m.text", "body": text},
    }


def settings_for(folder, **tables):
    return Settings.model_validate(
        {
            "matrix": {"user_id": BOT},
            "access": {"operators": [ANN]},
            "models": {"default": {"provider": "ollama", "name": "small"}},
            "storage": {"dir": folder, "vault": folder / "vault"},
            "memory": {"default": "on"},
            **tables,
        }
    )


@asynccontextmanager
async def open_harness(folder, **tables):
    """Ann is alone with the bot in `HOME`."""
    clock = SetClock()
    db = await SqliteDatabase.open(folder, clock)
    try:
        async with open_app(settings_for(folder, **tables), db, clock, Health(clock)) as app:
            house = Harness(app, folder)
            await house.add_room(HOME, ANN)
            yield house
    finally:
        await db.close()
