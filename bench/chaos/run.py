"""One chaos run: talk, break things, let it settle, and gather the evidence."""

import asyncio
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from random import Random

from bench.chaos import faults, script
from bench.chaos.checker import Place, Posted, Problem, Prompt, check
from tests.support.bot import Bot
from tests.support.model import Reply
from tests.support.room import Conversation
from tests.support.timeline import shown

# So that faults meet a bot at work, the people wait while this many questions are unanswered.
BACKLOG = 40
# After this long with no new answer, the rest count as lost.
PATIENCE_S = 120


class Stuck(Exception):
    pass


@dataclass
class Session:
    conversation: Conversation
    shared: bool
    asked: int = 0

    @property
    def place(self):
        return Place(self.conversation.room.id, self.conversation.root)


@dataclass
class Outcome:
    messages: int
    faults: Counter
    problems: list[Problem]
    crashes: list[str]
    notices: Counter


class Chaos:
    def __init__(self, testbed, *, seed, kind=Bot, imitated=None, tell=lambda text: None):
        self.testbed, self.random, self.kind, self.tell = testbed, Random(seed), kind, tell
        self.imitated = imitated
        self.said = defaultdict(list)
        self.asked, self.prompts, self.rooms, self.sessions = {}, [], [], []

    async def run(self, messages, fault_count):
        proxies = await self._set_up()
        try:
            async with asyncio.TaskGroup() as tasks:
                self.faults = faults.Faults(self.bot, self.testbed.synapse, proxies, tasks)
                await self._talk(messages, fault_count)
            await self._flush()
        except* Stuck:
            self.tell(f"Giving up: no new answer for {PATIENCE_S} s")
        await self.faults.stop()
        return await self._judge()

    async def _talk(self, messages, fault_count):
        moments = sorted(self.random.randrange(messages) for _ in range(fault_count))
        planned = list(zip(moments, faults.plan(self.random, fault_count), strict=True))
        for index in range(messages):
            for name in (name for moment, name in planned if moment == index):
                await self.faults.begin(name, self.random)
            unasked = [session for session in self.sessions if not session.asked]
            await self._say(self.random.choice(unasked or self.sessions))
            await asyncio.sleep(self.random.expovariate(20))
            if index % 10 == 9:
                await self._until_unanswered(BACKLOG)
            if index % 100 == 99:
                self.tell(f"{index + 1} messages, {self.faults.count().total()} faults")

    async def _set_up(self):
        testbed = self.testbed
        testbed.model.default = self._think
        proxies = {
            "matrix": await testbed.proxy(testbed.synapse.url, self.imitated),
            "model": await testbed.proxy(testbed.model.url),
        }
        self.alice, bob = await testbed.person("alice"), await testbed.person("bob")
        settings = {
            "matrix": {"homeserver": proxies["matrix"].url},
            "access": {"users": [bob.user_id]},
            # Enough retries that no answer becomes a notice, and context for every whole history.
            "models": {
                "default": {
                    "base_url": proxies["model"].url,
                    "retries": 10,
                    "context_tokens": 2**17,
                }
            },
        }
        self.bot = await testbed.bot(self.alice, settings, kind=self.kind)
        for encrypted, others in [(False, []), (True, []), (False, [bob]), (True, [bob])]:
            room = await self.alice.room(self.bot, *others, encrypted=encrypted)
            self.rooms.append(room)
            places = [room, *[await room.thread() for _ in range(4)]]
            self.sessions += [Session(place, shared=bool(others)) for place in places]
        self.bob = bob
        return proxies

    async def _say(self, session):
        index, conversation = self.sessions.index(session), session.conversation
        session.asked += 1
        if session.shared and (self.random.random() < 0.2 or session.asked == 1):
            aside = script.aside(index, session.asked)
            self.said[index] += script.labels_in(aside)
            await self.bob.sees(conversation).say(aside, mention=self.alice)
        self.asked[index, session.asked] = session.place
        text = script.question(index, session.asked)
        self.said[index] += script.labels_in(text)
        await conversation.say(text, mention=self.bot if session.shared else None)

    def _think(self, request):
        new = []
        for role, text in request.dialogue:
            new = [*new, *script.tags_in(text)] if role == "user" else []
        self.prompts.append(Prompt(request.text, request.dialogue))
        del self.testbed.model.requests[:-1]
        sentences = script.answer(new)
        return Reply(*sentences, pace=0.15 if len(sentences) > 3 else 0)

    async def _until_unanswered(self, at_most):
        """Counts from each session's newest answer, since one that was passed over never comes."""
        best, since = None, time.monotonic()
        while (waiting := self._waiting()) > at_most:
            if waiting != best:
                best, since = waiting, time.monotonic()
            elif time.monotonic() - since > PATIENCE_S:
                raise Stuck
            if not self.bot.running:
                await self.faults.revive()
            await asyncio.sleep(0.3)

    def _waiting(self):
        newest = Counter()
        for room in self.rooms:
            for message in room.seen():
                if message.sender == self.bot.user_id and message.text.endswith("The end."):
                    for session, number in script.tags_in(message.text):
                        newest[session] = max(newest[session], number)
        return sum(session.asked - newest[index] for index, session in enumerate(self.sessions))

    async def _flush(self):
        """Restart, and ask once more everywhere: whatever was still to be repeated comes first."""
        await self.faults.revive()
        if self.kind is Bot:
            await self._until_unanswered(0)
            await self.faults.stop()
            await self.bot.start()
        for session in self.sessions:
            await self._say(session)
        await self._until_unanswered(0)

    async def _judge(self):
        posts = [post for room in self.rooms for post in _posts(room.id, await self._read(room))]
        problems = check(self.asked, self.said, posts, self.prompts)
        notices = Counter(post.text for post in posts if post.is_notice)
        return Outcome(len(self.asked), self.faults.count(), problems, self.faults.crashes, notices)

    async def _read(self, room):
        """The bot's events, read afresh from the start of the room."""
        await room.catch_up()
        events, query = [], {"dir": "f", "limit": "1000"}
        while (page := await room.request("GET", "messages", query=query))["chunk"]:
            events += [event for event in page["chunk"] if event["sender"] == self.bot.user_id]
            query["from"] = page["end"]
        return [self.alice.encryption.decrypt(room.id, event) or event for event in events]


def _posts(room_id, events):
    """Every message among the events, with each text that it has ever shown."""
    placed = set()
    for message in shown(events):
        placed |= {message.event_id, *(edit["event_id"] for edit in message.edits)}
        forms = [message.event["content"]]
        forms += [edit["content"].get("m.new_content", {}) for edit in message.edits]
        yield Posted(
            Place(room_id, message.thread),
            message.event_id,
            None if message.redacted else message.text,
            drafts=tuple(form.get("body", "") for form in forms[:-1]),
            is_notice=message.msgtype == "m.notice",
        )
    # What is left cannot be decrypted, or edits a message that is not here.
    for event in events:
        is_message = event["type"] in ("m.room.message", "m.room.encrypted")
        if is_message and event["event_id"] not in placed:
            yield Posted(Place(room_id, None), event["event_id"], None)
