"""What the people do. Each action is recorded before it is taken.

The actions come in scenes, such as "ask, clear, undo, ask". Scenes in different sessions run at
once, and those of one session in turn. A scene waits for the bot only where the right outcome would
otherwise depend on timing: `!undo`, for example, takes back all the questions that one answer
covered, so the session is settled before the question that is to be taken back.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass

from bench.chaos import script
from bench.chaos.evidence import Action, Kind, Place, Session
from bench.chaos.rooms import ChatSession, join_topic_room
from tests.support.waiting import eventually

# After this long the people stop waiting for an outcome, and the run has failed.
PATIENCE_S = 240
MOST_UNANSWERED = 6
OPENINGS = {Kind.REMINDER: script.REMIND, Kind.APPROVED: script.WRITE, Kind.DENIED: script.WRITE}


class People:
    def __init__(self, evidence, bot, administration, rooms, visitor):
        self.evidence, self.bot, self.administration = evidence, bot, administration
        self.rooms, self.visitor = list(rooms), visitor
        self.sessions = []
        self.workspace = bot.folder / "workspace"
        self._said, self._erased, self._known_segments = [], [], set()

    def add_session(self, room, thread, asker, folded_by=None):
        session = ChatSession(len(self.sessions), room, thread, asker)
        self.sessions.append(session)
        self.evidence.sessions.append(Session(Place(room.id, thread), folded_by))
        return session

    async def play(self, scene, session, random):
        affected = scene.affects(self, session) if scene.affects else [session]
        async with contextlib.AsyncExitStack() as locks:
            for each in affected:
                await locks.enter_async_context(each.lock)
            try:
                await scene.play(self, session, random)
            except TimeoutError:
                awaited = " ".join(sorted(label for each in affected for label in each.awaited))
                where = f"{scene.play.__name__} in session {session.number}"
                self.evidence.timeouts.append(f"{where}, awaiting {awaited or 'no answer'}")
                for each in affected:
                    each.awaited.clear()
                    each.commands = each.room.view.confirmations[each.thread]

    # Scenes

    async def questions(self, session, random):
        for _ in range(random.randint(1, 3)):
            await self._ask(session, random)

    async def last_question(self, session, random):
        await self._ask(session, random)
        await self.settle(session)

    async def wait(self, session, random):
        await self.settle(session)

    async def aside(self, session, random):
        asker = session.asker
        [speaker] = [member for member in session.room.members if member is not asker]
        # Two servers agree on an order only if each message was seen before the next was sent.
        if speaker.url != asker.url:
            await self.settle(session)
        with self._record(session, Kind.ASIDE, speaker.user_id) as aside:
            text = script.aside(aside.name)
            aside.event_id = await session.as_seen_by(speaker).say(text, mention=asker)
        if speaker.url != asker.url:
            room = session.room.as_seen_by(asker)
            await self._patiently(lambda: room.request("GET", "event", aside.event_id))
        self._remember(session, aside)
        await self._ask(session, random)

    async def attachment(self, session, random):
        await self._ask(session, random, Kind.ATTACHMENT)

    async def reminder(self, session, random):
        asked = await self._ask(session, random, Kind.REMINDER)
        session.awaited.add(script.REMINDER + asked.name)

    async def approve(self, session, random):
        await self._decide(session, await self._ask(session, random, Kind.APPROVED), "👍")

    async def deny(self, session, random):
        await self._decide(session, await self._ask(session, random, Kind.DENIED), "👎")

    async def webhook(self, session, random):
        with self._record(session, Kind.WEBHOOK, "a program") as call:
            session.awaited.add(script.WEBHOOK + call.name)
            await self._call_webhook(session, call, {"text": script.webhook(call.name)})

    async def webhook_question(self, session, random):
        await self.settle(session)
        with self._record(session, Kind.WEBHOOK_QUESTION, "a program") as call:
            session.awaited.add(script.REPLY + call.name)
            text = script.question(call.name, call.name)
            await self._call_webhook(session, call, {"text": text, "ask": True})

    async def edit(self, session, random):
        old = await self._older_message(session, random, session.current, {Kind.QUESTION})
        await self._ask(session, random)
        with self._record(session, Kind.EDIT, target=old.name) as edit:
            text = script.question(edit.name, edit.name)
            await session.as_seen_by(session.asker).edit(old.event_id, text)
        self._said.append(edit.name)
        await self._ask(session, random)

    async def rephrase(self, session, random):
        old = await self._hasty_question(session, random)
        with self._record(session, Kind.REPHRASE, target=old.name) as edit:
            session.awaited.add(script.REPLY + edit.name)
            text, mention = script.question(edit.name, old.name), {"user_ids": [self.bot.user_id]}
            edit.probe = old.name
            chat = session.as_seen_by(session.asker)
            await chat.edit(old.event_id, text, **{"m.mentions": mention})
        await self.settle(session)

    async def redact(self, session, random):
        among = random.choice([session.current, session.cleared or session.current])
        await self._redact_one_of(session, random, among)
        await self._ask(session, random)

    async def retract(self, session, random):
        old = await self._hasty_question(session, random)
        with self._record(session, Kind.RETRACT, target=old.name):
            await session.as_seen_by(session.asker).redact(old.event_id)
        await self._ask(session, random)

    async def clear(self, session, random):
        await self._ask(session, random)
        await self._clear(session, Kind.CLEAR)
        await self._ask(session, random)

    async def undo(self, session, random):
        await self.settle(session)
        await self._ask_and_undo(session, random)
        await self._ask(session, random)

    async def restore(self, session, random):
        await self._ask(session, random)
        await self.settle(session)
        await self._ask(session, random)
        await self._clear(session, Kind.CLEAR)
        if random.random() < 0.3:
            await self._ask_and_undo(session, random)
        await self._command(session, Kind.RESTORE, "!undo")
        session.current, session.cleared = session.cleared, []
        await self._ask(session, random)

    async def fold(self, session, random):
        await self._ask(session, random)
        fold = await self._clear(session, Kind.FOLD)
        await self.settle(session)
        home = session.room

        async def new_segment():
            for room_id, state in (await self.administration.segments()).items():
                if state["segment_of"] == home.id and room_id not in self._known_segments:
                    return room_id, state
            return None

        async with asyncio.timeout(2 * PATIENCE_S):
            while "folded_into" not in (found := await self._patiently(new_segment))[1]:
                await self.administration.run("fold")
        fold.target, into = found[0], found[1]["folded_into"]
        self._known_segments.add(fold.target)
        topic = next((room for room in self.rooms if room.id == into["room"]), None)
        if topic is None:
            topic = await join_topic_room(into["room"], home, self.bot, PATIENCE_S)
            self.rooms.append(topic)
        woken = self.add_session(topic, into["thread"], random.choice(home.members), fold.name)
        room = topic.as_seen_by(woken.asker)
        await self._patiently(lambda: room.request("GET", "event", woken.thread))
        await self._ask(woken, random, Kind.WAKE)
        await self.last_question(woken, random)

    async def forget_person(self, session, random):
        await self._forget(session, random, Kind.FORGET_PERSON, session.asker.user_id)

    async def forget_room(self, session, random):
        await self._forget(session, random, Kind.FORGET_ROOM, session.room.id)

    async def visit(self, session, random):
        """The visitor joins the room, or leaves it again."""
        room, visitor = session.room, self.visitor
        kind = Kind.LEAVE if room.has_visitor else Kind.JOIN
        with self._record(session, kind, visitor.user_id):
            if room.has_visitor:
                await room.as_seen_by(visitor).leave()
            else:
                await room.as_seen_by(session.asker).invite(visitor.user_id)
                await visitor.request("POST", "join", room.id)
            room.has_visitor = not room.has_visitor
            await self.last_question(session, random)

    # Their parts

    def sessions_in_room(self, session):
        return [each for each in self.sessions if each.room is session.room]

    def sessions_with_asker(self, session):
        return [each for each in self.sessions if session.asker in each.room.members]

    async def settle(self, session):
        """Wait until the bot has done all that it was asked in this session."""
        await self._until(session, session.is_settled)

    @contextlib.contextmanager
    def _record(self, session, kind, sender=None, target=None):
        session.actions += 1
        name = f"{session.number}m{session.actions}"
        action = Action(name, kind, sender or session.asker.user_id, time.time(), target=target)
        self.evidence.actions.append(action)
        yield action
        action.ended = time.time()

    def _remember(self, session, action):
        session.current.append(action)
        self._said.append(action.name)

    async def _ask(self, session, random, kind=Kind.QUESTION):
        session.room.view.refresh()
        if not session.is_settled() and len(session.awaited) >= MOST_UNANSWERED:
            await self.settle(session)
        chat = session.as_seen_by(session.asker)
        is_alone = len(session.room.members) == 1 and not session.room.layout.visited
        mention = None if is_alone else self.bot
        with self._record(session, kind) as asked:
            name = asked.name
            probes = self._erased[-10:] if random.random() < 0.2 else self._said
            asked.probe = random.choice(probes or [name])
            text = script.question(name, asked.probe, OPENINGS.get(kind, script.ASK))
            session.awaited.add(script.REPLY + name)
            if kind in (Kind.APPROVED, Kind.DENIED):
                (self.workspace / script.tally_file(name)).write_text(script.TALLY)
            if kind is Kind.ATTACHMENT:
                file = script.file_text(name).encode(), "notes.txt", "text/plain"
                asked.event_id = await chat.upload(*file, caption=text, mention=mention)
            else:
                asked.event_id = await chat.say(text, mention=mention)
        self._remember(session, asked)
        return asked

    async def _hasty_question(self, session, random):
        """A question that is changed while it waits, while it is answered, or just after."""
        await self.settle(session)
        asked = await self._ask(session, random)
        self._withdraw(session.current, asked)
        session.awaited.clear()
        await asyncio.sleep(random.expovariate(2))
        return asked

    async def _ask_and_undo(self, session, random):
        asked = await self._ask(session, random)
        await self._command(session, Kind.UNDO, "!undo", asked.name)
        self._withdraw(session.current, asked)

    async def _older_message(self, session, random, among, kinds):
        """Take one from `among` that shares its answer with no other, or else ask one now."""
        await self.settle(session)
        alone = session.room.view.answered_alone
        fit = [a for a in among if a.kind in kinds and (a.name in alone or a.kind is Kind.ASIDE)]
        if not fit:
            among, fit = session.current, [await self._ask(session, random)]
            await self.settle(session)
        self._withdraw(among, chosen := random.choice(fit))
        return chosen

    async def _redact_one_of(self, session, random, among):
        kinds = {Kind.QUESTION, Kind.ASIDE, Kind.ATTACHMENT, Kind.APPROVED, Kind.DENIED}
        old = await self._older_message(session, random, among, kinds)
        with self._record(session, Kind.REDACT, target=old.name):
            await session.as_seen_by(session.asker).redact(old.event_id)

    def _withdraw(self, among, action):
        among.remove(action)
        self._erased.append(action.name)

    async def _command(self, session, kind, text, target=None):
        with self._record(session, kind, target=target) as command:
            session.commands += 1
            await session.as_seen_by(session.asker).say(text, nonce=command.name)
        return command

    async def _clear(self, session, kind):
        session.current, session.cleared = [], session.current
        return await self._command(session, kind, "!clear")

    async def _decide(self, session, asked, reaction):
        view = session.room.view
        request = await self._until(session, lambda: view.approval_requests.get(asked.name))
        await view.room.react(request, reaction)

    async def _call_webhook(self, session, call, body):
        async with asyncio.timeout(PATIENCE_S):
            # Twice, as by a program that missed the first response.
            for _ in range(2):
                await self.administration.call_webhook(
                    session.room.id, call.name, {**body, "thread": session.thread}
                )

    async def _forget(self, session, random, kind, target):
        is_person = kind is Kind.FORGET_PERSON
        affected = (
            self.sessions_with_asker(session) if is_person else self.sessions_in_room(session)
        )
        await self._ask(session, random)
        for each in affected:
            await self.settle(each)
            gone = [a.name for a in each.current if a.sender == target or not is_person]
            self._erased += gone[-1:]
            each.current, each.cleared = [], []
        with self._record(session, kind, target=target):
            async with asyncio.timeout(2 * PATIENCE_S):
                await self.administration.run("forget", "--yes", target)
        await self._ask(session, random)

    async def _until(self, session, condition):
        view = session.room.view
        # On the bot's own server, reading back could fetch events that the bot should fetch.
        is_far = view.room.person.url != self.visitor.url
        return await view.until(condition, PATIENCE_S, scroll=is_far)

    async def _patiently(self, check):
        async with asyncio.timeout(PATIENCE_S):
            return await eventually(check, 2 * PATIENCE_S)


@dataclass(frozen=True)
class Scene:
    play: Callable
    weight: float
    fits: Callable = lambda session: True
    affects: Callable | None = None
    """Gives the sessions in which nothing else may happen meanwhile, if there are several."""


SCENES = [
    Scene(People.questions, 26),
    Scene(People.aside, 7, lambda session: len(session.room.members) > 1),
    Scene(People.attachment, 5),
    Scene(People.reminder, 5),
    Scene(People.approve, 3, lambda session: session.room.layout.workspace),
    Scene(People.deny, 2, lambda session: session.room.layout.workspace),
    Scene(People.webhook, 5),
    Scene(People.webhook_question, 3),
    Scene(People.edit, 3),
    Scene(People.rephrase, 3),
    Scene(People.redact, 4),
    Scene(People.retract, 3),
    Scene(People.clear, 4, lambda session: not session.folds),
    Scene(People.undo, 3),
    Scene(People.restore, 2.5, lambda session: not session.folds),
    Scene(People.fold, 0.7, lambda session: session.folds),
    Scene(People.forget_person, 0.25, affects=People.sessions_with_asker),
    Scene(People.forget_room, 0.25, affects=People.sessions_in_room),
    Scene(People.visit, 1.5, lambda session: session.room.layout.visited and not session.thread),
]
