"""What each session does next, given what waits in its queue."""

from collections.abc import Sequence
from dataclasses import dataclass

from cornbot.core.entry import Entry
from cornbot.core.ids import EventId, MessageId, derived_id
from cornbot.core.session import Session
from cornbot.matrix.crypto import Audience
from cornbot.matrix.rooms import Room
from cornbot.store import queue, replies, rooms, sessions, transcript
from cornbot.store.database import Tx
from cornbot.store.queue import Item, Kind
from cornbot.store.replies import Reply

_LOOK_AHEAD = 100
# A reply names its inputs in its event, and they must fit the smallest context together.
_MOST_QUESTIONS = 30
_MOST_CHARS = 4000


@dataclass(frozen=True, slots=True)
class Chore:
    """A command, a correction, or a message that may be a question."""

    session: Session
    item: Item


@dataclass(frozen=True, slots=True)
class Due:
    """A reply that needs a run."""

    session: Session
    reply: Reply
    items: Sequence[Item]
    is_new: bool
    earlier: str
    stream: bool | None
    """The room's own word on streaming."""
    audience: Audience | None


def entry_of(item: Item) -> Entry:
    event = item.event_id if item.event_id.startswith("$") else None
    return Entry(MessageId(item.event_id), "user", item.text, item.sender, item.sender_name, event)


def batch(items: Sequence[Item]) -> Sequence[Item]:
    """The leading items that one turn answers together. The first is a question."""
    end, questions, chars = 1, 1, len(items[0].text)
    for index, item in enumerate(items[1:], 2):
        chars += len(item.text)
        questions += item.kind is Kind.QUESTION
        plain = item.kind in (Kind.QUESTION, Kind.CONTEXT) and "settled" not in item.details
        if not plain or "again" in items[0].details or "again" in item.details:
            break
        if chars > _MOST_CHARS or questions > _MOST_QUESTIONS:
            break
        if item.kind is Kind.QUESTION:
            end = index
    return items[:end]


def next_steps(tx: Tx, busy: frozenset[str]) -> dict[str, Chore | Due]:
    steps = {lane: _next_step(tx, lane) for lane in queue.lanes(tx) if lane not in busy}
    return {lane: step for lane, step in steps.items() if step}


def _next_step(tx: Tx, lane: str) -> Chore | Due | None:
    while items := queue.head(tx, lane, _LOOK_AHEAD):
        first = items[0]
        if lane == first.session and (reply := replies.owed(tx, first.session)):
            if assigned := queue.assigned(tx, reply.session, reply.id):
                return _due(tx, reply, assigned, is_new=False)
            replies.remove(tx, reply)
        if first.kind is Kind.QUESTION:
            return _open_reply(tx, batch(items))
        if first.kind is not Kind.CONTEXT:
            return Chore(sessions.get(tx, first.session), first)
        for item in items:
            if item.kind is not Kind.CONTEXT:
                break
            _remember(tx, item)
    return None


def _remember(tx: Tx, item: Item) -> None:
    if "again" not in item.details:
        transcript.append(tx, item.session, [entry_of(item)])
    adopt_answer(tx, item)


def adopt_answer(tx: Tx, item: Item) -> None:
    """Use up an item, keeping the answer to it that was found in the room."""
    if found := item.details.get("answer"):
        answer = Entry(found["id"], "assistant", found["text"], event_id=found["event"])
        transcript.append(tx, item.session, [answer])
        transcript.set_text(tx, item.session, answer.id, answer.text)
    queue.remove(tx, [item])


def _open_reply(tx: Tx, items: Sequence[Item]) -> Due:
    first = items[0]
    # The same question always leads to the same ids, even from a restored backup.
    reply_id = MessageId(derived_id("msg", first.event_id))
    again = first.details.get("again", {})
    asked = [item.event_id for item in items if item.kind is Kind.QUESTION]
    inputs = (*map(EventId, again.get("inputs", ())), *asked)
    reply = Reply(reply_id, first.session, inputs, again.get("slot") or reply_id)
    replies.add(tx, reply)
    queue.assign(tx, items, reply.id)
    return _due(tx, reply, items, is_new=True)


def _due(tx: Tx, reply: Reply, items: Sequence[Item], *, is_new: bool) -> Due:
    session = sessions.get(tx, reply.session)
    assert session.room_id
    room = Room(tx, session.room_id)
    stream = rooms.manners(tx, room.id)[1]
    if stream is None and room.bridged:
        stream = False
    cut = None if is_new else transcript.find(tx, session.key, reply.id)
    return Due(session, reply, items, is_new, cut.text if cut else "", stream, room.audience())
