"""The people's Matrix clients, and what the bot has shown them so far."""

import asyncio
import contextlib
import itertools
from collections import Counter

from bench.chaos import script
from tests.support.person import Person, Refusal
from tests.support.room import Room
from tests.support.timeline import relation_of

SYNC_PAUSE_S = 0.5


class Client(Person):
    async def request(self, *arguments, **options):
        """Also waits out the errors of a server that is stopping, or cut off from the other."""
        for _ in range(200):
            try:
                return await super().request(*arguments, **options)
            except Refusal as refusal:
                if refusal.status < 500:
                    raise
            await asyncio.sleep(0.5)
        return await super().request(*arguments, **options)

    async def _sync(self, query):
        await super()._sync(query)
        # A sync for each event and each change of typing would be most of Synapse's work.
        await asyncio.sleep(SYNC_PAUSE_S)


class ClientRoom(Room):
    async def catch_up(self):
        """Reads no history before a send, as that could fetch events in the bot's place."""
        await self.person.until(lambda: self.id in self.person.timelines)


class RoomView:
    """One member's reading of a room. It tells the people when to go on, and judges nothing."""

    def __init__(self, person, room_id, bot_id):
        self.room, self._bot_id = ClientRoom(person, room_id), bot_id
        self.finished = set()
        """The labels of the whole answers, reminders and webhook posts."""
        self.answered_alone = set()
        """The names of the questions that have an answer to themselves."""
        self.approval_requests = {}
        """The event that asks about each tool call, by the action's name."""
        self.confirmations = Counter()
        """How many commands each thread has seen confirmed."""
        self._position, self._read_ids, self._encrypted = 0, set(), []

    async def until(self, condition, seconds, *, scroll):
        """With `scroll`, also reads back: what a server fetches late never comes in a sync."""

        def check():
            self.refresh()
            return condition()

        async with asyncio.timeout(seconds):
            while True:
                with contextlib.suppress(TimeoutError):
                    return await self.room.person.until(check, timeout=10)
                if scroll:
                    query = {"dir": "b", "limit": "200"}
                    page = await self.room.request("GET", "messages", query=query)
                    self._take(page["chunk"])

    def refresh(self):
        events = self.room.person.timelines.get(self.room.id, {})
        new, self._position = (
            [*itertools.islice(events.values(), self._position, None)],
            len(events),
        )
        self._take(new)

    async def read_all(self):
        """The bot's events, read afresh from the newest back to the start of the room."""
        events, query = {}, {"dir": "b", "limit": "1000"}
        while True:
            page = await self.room.request("GET", "messages", query=query)
            events |= {e["event_id"]: e for e in page["chunk"] if e["sender"] == self._bot_id}
            if "end" not in page:
                return [self._decrypted(event) for event in reversed(events.values())]
            query["from"] = page["end"]

    def _decrypted(self, event):
        encryption = self.room.person.encryption
        return (encryption and encryption.decrypt(self.room.id, event)) or event

    def _take(self, events):
        waiting, self._encrypted = self._encrypted, []
        for event in events:
            if event["sender"] == self._bot_id and event["event_id"] not in self._read_ids:
                self._read_ids.add(event["event_id"])
                waiting.append(event)
        for event in waiting:
            clear = self._decrypted(event) if event["type"] == "m.room.encrypted" else event
            if clear["type"] == "m.room.encrypted":
                self._encrypted.append(event)
            elif clear["type"] == "m.room.message":
                self._read(clear)

    def _read(self, event):
        content = event["content"]
        text = content.get("m.new_content", content).get("body", "")
        if text.endswith(script.ENDING):
            self.finished.update(script.labels_in(text))
            if len(names := script.names_in(text, script.REPLY)) == 1:
                self.answered_alone.update(names)
        elif text.startswith(("⏰", "Build")):
            self.finished.update(script.labels_in(text))
        elif text.startswith("Approval needed") and "m.new_content" not in content:
            for name in script.names_in(text, script.TOOL):
                self.approval_requests[name] = event["event_id"]
        elif text.startswith(("Cleared.", "Took back", "The cleared", "There is nothing here")):
            self.confirmations[relation_of(event).get("event_id")] += 1
