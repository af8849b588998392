"""Erase a person, a room, or everything older than a cutoff.

Erasing a person or a room has these steps. Each can be repeated, so an erasure that was
interrupted is finished by running it again.

1. Record the cutoff, so that backfill cannot bring the messages back.
2. Stop the turns that are answering those messages, in the way that a redaction does.
3. Let each feature erase its own data. They go first, because some look at the core's tables to
   find it.
4. Erase the stored messages and the answers to them. This takes many short transactions, so that
   other people's turns do not wait.
5. Delete the rest of the core's rows, and wait until the features have changed their files.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby

from cornbot.app_context import AppContext
from cornbot.chat import stopping
from cornbot.chat.message_erasure import erase_messages
from cornbot.core import session_types
from cornbot.core.ids import EventId, RoomId, new_id
from cornbot.db import erased_events, erasure_cutoffs, queue, replies, runs, sessions, transcript
from cornbot.db.interface import Tx
from cornbot.db.queue import ItemKind, QueuedCorrection, QueueItem
from cornbot.feature import EraseMessages, EraseRoom, EraseUser, MessageRef
from cornbot.features.archive.feature import Archive
from cornbot.features.personal_data import queries
from cornbot.features.personal_data.queries import StoredMessage

Subject = EraseUser | EraseRoom

_BATCH = 50
_WAIT_FOR_TURNS_S = 20
_POLL_S = 0.1


class Eraser:
    """Erases stored data. It changes files, so only the holder of the state lock may use it."""

    def __init__(self, app: AppContext) -> None:
        self._app = app

    async def forget(self, subject: Subject) -> None:
        """Erase a person or a room from every table and file, and return when that is done.

        Raises StorageError if a file cannot be changed. The database is erased all the same.
        """
        db = self._app.db
        redactions = await db.write(partial(self._begin, subject), flush=True)
        await self._wait_until_handled(redactions)
        await db.write(partial(self._erase_queued, subject))
        await db.write(partial(self._erase_in_features, subject))
        messages = await db.read(partial(_stored_messages, subject))
        await self._in_batches(messages, self._erase_with_answers)
        if isinstance(subject, EraseUser):
            await db.write(lambda tx: queries.delete_rest_of_user(tx, subject.user))
        else:
            await db.write(lambda tx: queries.delete_rest_of_room(tx, subject.room_id))
        await self._finish()

    async def expire(self, cutoff: float) -> int:
        """Delete the messages and archives from before `cutoff`. Return how many there were."""
        db = self._app.db
        await db.write(lambda tx: erasure_cutoffs.record(tx, erasure_cutoffs.EVERYONE, cutoff))
        messages = await db.read(lambda tx: queries.messages_before(tx, cutoff))
        await self._in_batches(messages, self._erase_expired)
        count = len(messages)
        while pruned := await db.write(lambda tx: runs.prune(tx, cutoff, _BATCH)):
            count += pruned
        count += await self._app.features.get(Archive).eraser.delete_older_than(cutoff)
        if count:
            await self._finish()
        return count

    def _begin(self, subject: Subject, tx: Tx) -> list[EventId]:
        """Stop the turns under way. Return the ids of the redactions that were queued for them."""
        erasure_cutoffs.record(tx, id_of(subject), tx.now)
        redactions = []
        for item in _queued_items(subject, tx):
            reply = replies.get_pending(tx, item.session)
            if reply is None or item not in queue.assigned(tx, item.session, reply.id):
                queue.remove(tx, [item])
                continue
            # If the turn also covered other people's questions, the session worker answers those
            # again.
            stopping.stop(tx, reply, "corrected")
            redaction = EventId(new_id("forget"))
            kind, bot = ItemKind.REDACTION, self._app.bot
            queue.add(
                tx, QueuedCorrection(item.session, redaction, kind, bot, "", target=item.event_id)
            )
            redactions.append(redaction)
        return redactions

    async def _wait_until_handled(self, redactions: Sequence[EventId]) -> None:
        """Wait until the session worker has handled the redactions, or the time is up.

        A process that is not logged in has no session worker, and does not wait.
        """
        app = self._app
        deadline = app.clock.monotonic() + _WAIT_FOR_TURNS_S
        while app.logged_in and app.clock.monotonic() < deadline:
            if not await app.db.read(lambda tx: any(queue.find(tx, each) for each in redactions)):
                return
            await app.clock.sleep(_POLL_S)

    def _erase_queued(self, subject: Subject, tx: Tx) -> None:
        """Erase the turns that `_begin` stopped and that no session worker has cleared away."""
        for item in _queued_items(subject, tx):
            reply = replies.get_pending(tx, item.session)
            if reply and reply.stopped == "corrected":
                if run_id := sessions.get(tx, item.session).active_run:
                    runs.interrupt(tx, run_id)
                queue.remove(tx, [item])
                answer = MessageRef(reply.session, reply.id)
                self._erase(tx, session_types.room_of(item.session), [item.event_id], [answer])

    def _erase_in_features(self, subject: Subject, tx: Tx) -> None:
        if isinstance(subject, EraseUser):
            # Delete the user's system prompts first. They are found by `prompt_set_by`, which the
            # features clear when they erase the user.
            queries.delete_prompts_set_by(tx, subject.user)
        derived = sorted(set(self._app.features.erase(tx, subject)))
        for room, messages in groupby(derived, lambda each: session_types.room_of(each.session)):
            self._erase(tx, room, [], messages)

    async def _in_batches(
        self,
        messages: Sequence[StoredMessage],
        erase: Callable[[RoomId, Sequence[StoredMessage], Tx], None],
    ) -> None:
        for room, batch in _batches(messages):
            await self._app.db.write(partial(erase, room, batch))

    def _erase_with_answers(self, room: RoomId, messages: Sequence[StoredMessage], tx: Tx) -> None:
        """Erase messages and the answers to them, with every copy and quotation of either."""
        events = {message.event_id for message in messages if message.event_id}
        refs = {message.ref for message in messages}
        for message in messages:
            for reply in replies.answers_for(tx, EventId(message.id)):
                refs.add(MessageRef(reply.session, reply.id))
                events.update(replies.event_ids(tx, reply))
        for ref in refs:
            if (entry := transcript.find(tx, *ref)) and entry.event_id:
                events.add(entry.event_id)
        for event in events:
            transcript.remove_quotes_of(tx, event)
            refs.update(MessageRef(key, copy.id) for key, copy in transcript.copies_of(tx, event))
        self._erase(tx, room, events, refs)

    def _erase_expired(self, room: RoomId, messages: Sequence[StoredMessage], tx: Tx) -> None:
        # No event ids are passed to the features, because reminders that were set by an expired
        # message must stay.
        what = EraseMessages(room, (), [message.ref for message in messages], expired=True)
        erase_messages(tx, self._app.features, what)
        for message in messages:
            queries.delete_unposted(tx, message.ref)
            if message.event_id:
                transcript.remove_quotes_of(tx, message.event_id)

    def _erase(
        self, tx: Tx, room: RoomId, events: Iterable[EventId], messages: Iterable[MessageRef]
    ) -> None:
        what = EraseMessages(room, sorted(events), sorted(messages))
        erased_events.add(tx, what.events)
        erase_messages(tx, self._app.features, what)
        for message in what.messages:
            queries.delete_unposted(tx, message)

    async def _finish(self) -> None:
        db = self._app.db
        try:
            await self._app.features.finish_erasure()
        finally:
            await db.write(queries.delete_quotes_of_erased, flush=True)
            await db.scrub()


def id_of(subject: Subject) -> str:
    return subject.user if isinstance(subject, EraseUser) else subject.room_id


def _queued_items(subject: Subject, tx: Tx) -> list[QueueItem]:
    if isinstance(subject, EraseUser):
        return queries.queued_by_user(tx, subject.user)
    return queries.queued_in_room(tx, subject.room_id)


def _stored_messages(subject: Subject, tx: Tx) -> list[StoredMessage]:
    if isinstance(subject, EraseRoom):
        return queries.messages_in_room(tx, subject.room_id)
    user = subject.user
    return [*queries.messages_of_user(tx, user), *queries.answers_of_runs_by(tx, user)]


def _batches(messages: Sequence[StoredMessage]) -> Iterator[tuple[RoomId, list[StoredMessage]]]:
    for room, group in groupby(messages, lambda message: session_types.room_of(message.session)):
        in_room = list(group)
        for start in range(0, len(in_room), _BATCH):
            yield room, in_room[start : start + _BATCH]
