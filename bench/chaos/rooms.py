"""The people of a chaos run, their rooms, and the sessions in those."""

import asyncio
from dataclasses import dataclass, field

from bench.chaos.clients import Client, ClientRoom, RoomView
from bench.chaos.evidence import Action
from tests.support.waiting import eventually


@dataclass(frozen=True)
class Layout:
    people: tuple[str, ...]
    """The first makes the room, approves its tool calls, and reads it for the checker."""
    encrypted: bool = False
    public: bool = False
    folds: bool = False
    workspace: bool = False
    visited: bool = False
    weight: int = 2
    """How often it is chosen. A federated room costs about twice the CPU for each action."""


# Alice and Bob are on the bot's server, and Carol is on the other. Alice and Carol are operators.
LAYOUTS = [
    Layout(("alice",), folds=True),
    Layout(("alice",), encrypted=True, workspace=True, visited=True),
    Layout(("alice", "bob"), workspace=True, visited=True),
    Layout(("alice", "bob"), encrypted=True, visited=True),
    Layout(("bob",), public=True),
    Layout(("carol",), encrypted=True, workspace=True, weight=1),
    Layout(("carol", "alice"), workspace=True, weight=1),
    Layout(("alice", "carol"), encrypted=True, folds=True, weight=1),
]


@dataclass(eq=False)
class ChatRoom:
    id: str
    layout: Layout
    members: list[Client]
    view: RoomView
    has_visitor: bool = False
    _by_member: dict = field(default_factory=dict)

    def as_seen_by(self, person):
        return self._by_member.setdefault(person, ClientRoom(person, self.id))


@dataclass(eq=False)
class ChatSession:
    """A main timeline or a thread. One member asks in it, and another may make asides."""

    number: int
    room: ChatRoom
    thread: str | None
    asker: Client
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    actions: int = 0
    commands: int = 0
    awaited: set[str] = field(default_factory=set)
    """The labels that the bot has yet to post here."""
    current: list[Action] = field(default_factory=list)
    """The messages since the last `!clear` that may still be edited or redacted."""
    cleared: list[Action] = field(default_factory=list)

    @property
    def folds(self):
        return self.room.layout.folds and not self.thread

    def as_seen_by(self, person):
        room = self.room.as_seen_by(person)
        return room.thread_from(self.thread) if self.thread else room

    def is_settled(self):
        view = self.room.view
        self.awaited = {label for label in self.awaited if label not in view.finished}
        return not self.awaited and view.confirmations[self.thread] >= self.commands


async def create_room(layout, people, bot):
    owner, *others = members = [people[name] for name in layout.people]
    preset = "public_chat" if layout.public else "private_chat"
    powers = {"users_default": 50}
    room = await owner.room(
        *others, bot, encrypted=layout.encrypted, preset=preset, power_level_content_override=powers
    )
    for member in others:
        await member.sees(room).wait_for_member(bot)
    return ChatRoom(room.id, layout, members, RoomView(owner, room.id, bot.user_id))


async def join_topic_room(room_id, home, bot, seconds):
    for member in home.members:
        # The invitation may still be on its way to the other server.
        async with asyncio.timeout(seconds):
            await eventually(lambda member=member: member.join(room_id), 2 * seconds)
        await ClientRoom(member, room_id).catch_up()
    layout = Layout(home.layout.people, encrypted=home.layout.encrypted)
    return ChatRoom(room_id, layout, home.members, RoomView(home.members[0], room_id, bot.user_id))
