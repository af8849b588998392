"""Handle the queue's items: in order within a session, and all sessions at the same time."""

import logging
from contextlib import suppress
from functools import partial

from cornbot.chat import corrections, help_texts, scheduler, stopping
from cornbot.chat.addressing import AddresseeResolver
from cornbot.chat.backfill import Backfill
from cornbot.chat.reply_runner import ReplyRunner
from cornbot.chat.scheduler import ControlTask, PendingReply
from cornbot.command_types import CommandTable, Invocation
from cornbot.config.live_settings import LiveSettings
from cornbot.core.clock import Clock
from cornbot.core.errors import (
    CornbotError,
    LoginError,
    MatrixError,
    StorageError,
    unexpected_error_notice,
    where_raised,
)
from cornbot.core.ids import UserId, derived_id
from cornbot.core.log_context import log_context
from cornbot.db import outbox, queue, replies
from cornbot.db.interface import Database, Tx
from cornbot.db.keyed_worker import KeyedWorker
from cornbot.db.queue import ItemKind, QueuedCommand, QueuedCorrection, QueuedMessage, QueueItem
from cornbot.feature_set import FeatureSet
from cornbot.matrix import posting
from cornbot.matrix.history_reader import HistoryReader
from cornbot.matrix.outbox import Outbox
from cornbot.matrix.render import escape_markdown
from cornbot.matrix.typing_receipts import TypingAndReceipts

log = logging.getLogger(__name__)


class SessionWorker:
    """Runs the steps that `scheduler.next_steps` chooses, as soon as `queue.add` wakes it.

    Start it by running `lanes.run` as a background job. If a step fails, a notice is posted in the
    room, and the session continues with its next item.
    """

    def __init__(
        self,
        settings: LiveSettings,
        db: Database,
        clock: Clock,
        commands: CommandTable,
        features: FeatureSet,
        bot: UserId,
        reader: HistoryReader,
        sender: Outbox,
        typing: TypingAndReceipts,
        backfill: Backfill,
        reply_runner: ReplyRunner,
    ) -> None:
        self._settings = settings
        self._db = db
        self._clock = clock
        self._commands = commands
        self._features = features
        self._bot = bot
        self._reader = reader
        self._outbox = sender
        self._typing = typing
        self._backfill = backfill
        self._reply_runner = reply_runner
        self._addressees = AddresseeResolver(db, clock, bot, reader, backfill)
        steps = partial(scheduler.next_steps, settings, features)
        self.lanes = KeyedWorker(
            db, clock, queue.QUEUED, steps, self._handle, give_up=scheduler.give_up
        )

    async def _handle(self, step: ControlTask | PendingReply) -> None:
        with log_context(session=step.session.key):
            try:
                if isinstance(step, PendingReply):
                    await self._reply_runner.answer(step)
                else:
                    await self._run_task(step)
                return
            except LoginError:
                raise
            except StorageError as error:
                # If the database has failed for good, the daemon is already stopping.
                log.warning("The work stays queued: %s", error)
                await self._clock.sleep(1)
                return
            except CornbotError as error:
                notice = escape_markdown(str(error))
            except Exception as error:
                log.error("Could not deal with a message: %s", where_raised(error))
                notice = unexpected_error_notice(error)
            if isinstance(step, PendingReply):
                await self._reply_runner.give_up(step, notice)
            else:
                await self._db.write(lambda tx: _fail(tx, step, notice))

    async def _run_task(self, task: ControlTask) -> None:
        match item := task.item:
            case QueuedCommand():
                await self._run_command(task, item)
            case QueuedCorrection() if item.kind is not ItemKind.REDACTION:
                await self._db.write(lambda tx: corrections.apply_edit(tx, self._features, item))
            case QueuedCorrection():
                await self._redact(task, item)
            case QueuedMessage():
                await self._addressees.decide(task.session, item)
            case _:
                raise TypeError(f"A {type(item).__name__} cannot be {item.kind}")

    async def _run_command(self, task: ControlTask, item: QueuedCommand) -> None:
        settings = self._settings.current
        invocation = Invocation(self._db, settings, self._bot, task.session, item)
        # Drop a command that is too old. The exception is one that already ran before a backup was
        # restored: it must run again to restore its effect.
        if item.stale and not await self._db.read(lambda tx: _was_run(tx, item)):
            await self._db.write(lambda tx: queue.remove(tx, [item]))
            return None
        self._typing.mark_read(invocation.room_id, item.event_id)
        name = item.name
        command = self._commands.by_name.get(name)
        if command is None:
            return await invocation.finish(
                help_texts.unknown_command(name, self._commands, settings)
            )
        if item.text and not command.usage:
            text = f"`!{name}` takes nothing after it, so I did nothing. Send it on its own."
            return await invocation.finish(text)
        if command.stoppable:
            return await stopping.run_unless_stopped(command, invocation)
        return await command.run(invocation)

    async def _redact(self, task: ControlTask, item: QueuedCorrection) -> None:
        room, target = task.session.room_id, item.target
        assert room
        event = None
        if edited := await self._db.read(lambda tx: replies.edit_target(tx, target)):
            with suppress(MatrixError):
                event = await self._reader.event(room, edited)

        def redact(tx: Tx) -> None:
            restored = self._backfill.converter(tx, room).entry(event) if event else None
            text = restored.text if restored else None
            corrections.apply_redaction(tx, self._features, item, room, text)

        await self._db.write(redact)
        # Wait for unsent events before scrubbing, because an answer may quote the redacted text.
        while unsent := await self._db.read(lambda tx: outbox.next_event(tx, task.session.key)):
            await self._outbox.wait_until_sent(unsent[0].txn_id)
        await self._db.scrub()
        await self._db.write(lambda tx: _finish_redaction(tx, self._features, task))


def _was_run(tx: Tx, item: QueueItem) -> bool:
    """Whether the room shows that the command was run before the backup was restored."""
    return (
        bool(item.answered_inputs) or outbox.count_events(tx, derived_id("cmd", item.event_id)) > 0
    )


def _finish_redaction(tx: Tx, features: FeatureSet, task: ControlTask) -> None:
    queue.remove(tx, [task.item])
    scheduler.finish_reply_without_inputs(tx, features, task.session.key)


def _fail(tx: Tx, task: ControlTask, notice: str) -> None:
    event = task.item.event_id
    queue.remove(tx, [task.item])
    posting.notify(tx, task.session, derived_id("cmd", event), notice, [event])
