"""Give each turn the old messages that match its question, and keep their index up to date."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from functools import partial

from cornbot.app_context import AppContext
from cornbot.chat.events_to_transcript import thread_of
from cornbot.command_types import Command
from cornbot.core.errors import StorageError
from cornbot.core.executor_types import Tool
from cornbot.core.ids import EventId, Json, RoomId, UserId, is_matrix_event
from cornbot.core.run_types import Run
from cornbot.core.session_types import Entry, Session, session_key
from cornbot.core.supervisor import Job
from cornbot.db import daemon_requests, replies, sessions
from cornbot.db.daemon_requests import OnProgress
from cornbot.db.interface import Tx
from cornbot.db.queue import QueuedMessage
from cornbot.feature import (
    EraseMessages,
    EraseUser,
    Erasure,
    Feature,
    MessageRef,
    PromptPart,
    TurnContext,
)
from cornbot.features.archive.vault import Vault
from cornbot.features.memory import (
    edit_queries,
    exclusions,
    index_change_queue,
    membership_history,
    personal_data_queries,
    visibility,
)
from cornbot.features.memory.commands import MemoryCommands
from cornbot.features.memory.index_change_queue import ChangeKind
from cornbot.features.memory.index_database import IndexFile
from cornbot.features.memory.index_thread import IndexThread
from cornbot.features.memory.indexer import INDEXED, Indexer
from cornbot.features.memory.on_off_modes import Mode, all_modes, copy_mode, mode_at, session_mode
from cornbot.features.memory.search import Search
from cornbot.features.memory.text_embedding import Embeddings
from cornbot.features.memory.turn_recall import TurnRecall
from cornbot.matrix.events import Edit, Redaction, RoomMessage
from cornbot.matrix.inbox import IncomingEvent

log = logging.getLogger(__name__)

REINDEX_REQUEST = "reindex"
_SEARCH_S = 1
_REPORT_EVERY_S = 0.5
_RECONCILE_S = 900
_SYSTEM_PROMPT = (
    "You remember earlier conversations: messages from them may stand in <memory> tags before a "
    "question. Use them where they help, and prefer later ones where they disagree."
)


class Memory(Feature):
    """Gives each turn the old messages that bear on it. docs/memory.md describes the rules."""

    needs_gateway = True

    def __init__(self, app: AppContext) -> None:
        self._app = app
        settings, db, clock = app.settings, app.db, app.clock
        storage = settings.current.storage
        vault = Vault(storage.vault)
        self._index = IndexThread(storage.dir)
        self.indexer = Indexer(settings, db, clock, vault, self._index)
        self.embeddings = Embeddings(settings, db, clock, self._index)
        self.search = Search(settings, db, vault, self._index, self.indexer, self.embeddings)
        self._turns = TurnRecall(settings, db, clock, self.search)

    async def on_reload(self) -> None:
        self.indexer.compare_all()
        self._app.db.signals.fire(index_change_queue.CHANGED)
        self._app.db.signals.fire(INDEXED)

    async def close(self) -> None:
        await self.embeddings.close()
        await self._index.close()

    def matrix_jobs(self) -> Sequence[Job]:
        db, clock = self._app.db, self._app.clock
        db.signals.declare_local(INDEXED)
        serve = partial(daemon_requests.serve, db, clock, REINDEX_REQUEST, self.reindex)
        return [self.indexer.run, self.embeddings.run, self._track_presence, serve]

    def commands(self) -> Sequence[Command]:
        return MemoryCommands(self._app.clock, self.search, self._replace_estimates).commands()

    async def prepare_input(
        self, session: Session, item: QueuedMessage, entry: Entry
    ) -> Entry | None:
        # `on_event` does not see scheduled prompts.
        if session.room_id and not is_matrix_event(item.event_id):
            place = (session.room_id, session.thread_root)
            await self._app.db.write(lambda tx: self._on_said(tx, *place, entry.id, item.sender))
        return entry

    async def prompt(self, turn: TurnContext) -> Sequence[PromptPart]:
        if await self._mode_of(turn) is Mode.OFF:
            return ()
        resolved = await turn.resolved()
        parts = [PromptPart(_SYSTEM_PROMPT)]
        try:
            async with asyncio.timeout(_SEARCH_S):
                parts += await self._turns.old_messages(turn, resolved)
        except TimeoutError:
            log.warning("The turn goes on without memory, whose search took over %s s", _SEARCH_S)
        except StorageError as error:
            log.warning("The turn goes on without memory. %s", error)
        return parts

    async def tools(self, turn: TurnContext) -> Sequence[Tool]:
        is_useful = turn.session.room_id and self.indexer.is_needed
        return [self._turns.recall_tool(turn)] if is_useful else ()

    def on_run_end(self, tx: Tx, run: Run) -> None:
        session = sessions.find(tx, run.session)
        if not session or not session.room_id:
            return
        membership_history.note_answer_end(tx, session.room_id, run)
        mode = session_mode(tx, self._app.settings.current, session)
        if mode is Mode.READ:
            exclusions.exclude(tx, session.room_id, [run.message_id])
        elif mode is Mode.ON:
            tx.signal(index_change_queue.CHANGED)

    def on_event(self, tx: Tx, incoming: IncomingEvent) -> bool:
        membership_history.observe(tx, incoming, self._app.bot)
        event, settings = incoming.event, self._app.settings.current
        if not incoming.live:
            return False
        if isinstance(event, Redaction):
            # Hide the message from other sessions until its own session has handled the redaction.
            target = replies.edit_target(tx, event.target)
            edited = [*filter(None, [target]), *edit_queries.remove_edits(tx, [event.target])]
            index_change_queue.add_changes(tx, ChangeKind.MESSAGE, edited, cause=event.id)
        elif event.sender == self._app.bot:
            pass
        elif isinstance(event, RoomMessage):
            thread = thread_of(event, self._app.bot)
            self._on_said(tx, event.room, thread, event.id, event.sender)
        elif isinstance(event, Edit) and all_modes(tx, settings).in_use:
            edit_queries.add_edit(tx, event)
            index_change_queue.add_changes(tx, ChangeKind.EDIT, [event.target], cause=event.id)
        return False

    def status_lines(self, tx: Tx, session: Session) -> Sequence[str]:
        mode = session_mode(tx, self._app.settings.current, session)
        return () if mode is Mode.OFF else [f"Memory: {mode}"]

    def on_session_moved(self, tx: Tx, old: Session, new: Session) -> None:
        if old.room_id and new.room_id:
            self.on_room_moved(tx, old.room_id, new.room_id)
            copy_mode(tx, old.key, new.room_id, new.thread_root)

    def on_room_moved(self, tx: Tx, old: RoomId, new: RoomId) -> None:
        copy_mode(tx, session_key(old), new, None)
        visibility.carry_over(tx, self._app.bot, old, new)
        index_change_queue.add_changes(tx, ChangeKind.MODE, [new])

    def erase(self, tx: Tx, what: Erasure) -> Sequence[MessageRef]:
        if isinstance(what, EraseMessages):
            personal_data_queries.erase_messages(tx, what.ids)
        elif isinstance(what, EraseUser):
            personal_data_queries.erase_user(tx, what.user)
        else:
            personal_data_queries.erase_room(tx, what.room_id)
        return ()

    async def finish_erasure(self) -> None:
        self.indexer.compare_all()
        await self.indexer.update()

    async def export(self, user: UserId) -> Mapping[str, Sequence[Json]]:
        return await self._app.db.read(partial(personal_data_queries.export, user=user))

    async def reindex(self, _arguments: Json, on_progress: OnProgress) -> None:
        """Read every source again, and embed what is not yet embedded, for `cornbot reindex`."""
        totals: dict[str, int] = {}
        reported_at = 0.0

        def report(stage: str, left: int) -> None:
            nonlocal reported_at
            total = totals[stage] = max(totals.get(stage, 0), left)
            if (now := self._app.clock.monotonic()) - reported_at >= _REPORT_EVERY_S:
                reported_at = now
                on_progress({"stage": stage, "done": total - left, "total": total})

        await self.indexer.read_all_again()
        await self.indexer.update(partial(report, "Reading conversations"))
        await self.embeddings.update(partial(report, "Embedding messages"))
        count = await self._index.read(IndexFile.passage_count)
        on_progress({"stage": "Done", "done": count, "total": count})

    def _on_said(
        self, tx: Tx, room: RoomId, thread: EventId | None, message: str, sender: UserId
    ) -> None:
        is_read_only = mode_at(tx, self._app.settings.current, room, thread) is Mode.READ
        if is_read_only or exclusions.has_opted_out(tx, sender):
            exclusions.exclude(tx, room, [message])

    async def _mode_of(self, turn: TurnContext) -> Mode:
        settings = self._app.settings.current
        if turn.session.room_id is None:
            return Mode.OFF
        return await self._app.db.read(lambda tx: session_mode(tx, settings, turn.session))

    async def _replace_estimates(self, room: RoomId) -> None:
        await membership_history.replace_estimates(self._app.db, self._app.matrix.client, room)

    async def _track_presence(self) -> None:
        db = self._app.db
        while True:
            await db.write(membership_history.reconcile)
            for room in await db.read(membership_history.rooms_with_estimates):
                await self._replace_estimates(room)
            await self._app.clock.sleep(_RECONCILE_S)
