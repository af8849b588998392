"""Prepare the inputs of a reply, start its run, and stream drafts to the room."""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial

from cornbot.chat import final_reply, tool_progress
from cornbot.chat.backfill import Backfill
from cornbot.chat.quoting import QuoteLoader
from cornbot.chat.rate_limit import TurnRateLimiter
from cornbot.chat.scheduler import PendingReply, to_entry
from cornbot.chat.streaming import DraftStreamer
from cornbot.config.live_settings import LiveSettings
from cornbot.core.clock import Clock
from cornbot.core.errors import LoginError, StorageError, where_raised
from cornbot.core.run_types import RunRequest
from cornbot.core.session_types import Entry
from cornbot.db import replies, runs, sessions, transcript
from cornbot.db.interface import Database, Tx
from cornbot.db.queue import ItemKind, QueuedMessage
from cornbot.feature_set import FeatureSet
from cornbot.matrix.outbox import Outbox
from cornbot.matrix.typing_receipts import TypingAndReceipts
from cornbot.runtime.runtime import Runtime

log = logging.getLogger(__name__)
_RETRY_S = 1.0
_STREAM_END_S = 10
_MAX_RUNS = 25


class ReplyRunner:
    """Runs the turn for each `PendingReply` from `SessionWorker`. Many may run at once."""

    def __init__(
        self,
        settings: LiveSettings,
        db: Database,
        clock: Clock,
        features: FeatureSet,
        runtime: Runtime,
        outbox: Outbox,
        typing: TypingAndReceipts,
        backfill: Backfill,
        quotes: QuoteLoader,
    ) -> None:
        self._settings = settings
        self._db = db
        self._clock = clock
        self._features = features
        self._backfill = backfill
        self._quotes = quotes
        self._runtime = runtime
        self._outbox = outbox
        self._typing = typing
        self._rate_limiter = TurnRateLimiter(clock.monotonic)

    async def answer(self, pending: PendingReply) -> None:
        """Run the reply's turn. If the run is lost, the reply stays pending and is tried again."""
        room, key = pending.session.room_id, pending.session.key
        assert room
        self._typing.mark_read(room, pending.items[-1].event_id)
        self._outbox.share_keys_early(room, pending.audience)
        questions = [item for item in pending.items if item.kind is ItemKind.QUESTION]
        if pending.reply.stopped:
            return await self.give_up(pending, final_reply.STOPPED)
        settings = self._settings.current
        refusal = self._rate_limiter.refusal(settings, questions) if pending.is_new else None
        if refusal is not None:
            return await self.give_up(pending, refusal)
        if not pending.is_new and await self._db.read(lambda tx: _attempts_exhausted(tx, pending)):
            notice = "I kept getting interrupted while answering this, so I gave up. Try `!retry`."
            return await self.give_up(pending, notice)
        with self._typing.typing(room), self._outbox.rate_estimator.reserve_one():
            fresh = [item for item in pending.items if isinstance(item, QueuedMessage)]
            inputs = [entry for item in fresh if (entry := await self._prepare(pending, item))]
            # Preparing can take minutes, in which the message may be stopped or redacted.
            prepared = inputs != [to_entry(item) for item in fresh]
            if (
                prepared
                and await self._db.read(lambda tx: replies.get_pending(tx, key)) != pending.reply
            ):
                return None
            if fresh and not {entry.id for entry in inputs} & set(pending.reply.inputs):
                return await self.give_up(pending, "", inputs)
            request = RunRequest(key, tuple(inputs), pending.reply.id, questions[-1].sender)
            if not await self._run(pending, request):
                with self._db.signals.listen(runs.release_topic(key)) as released:
                    await self._clock.wait(released, _RETRY_S)
        self._rate_limiter.answered(key)
        return None

    async def give_up(
        self, pending: PendingReply, notice: str, keep: Sequence[Entry] | None = None
    ) -> None:
        """Finish a reply with a notice instead of a run.

        `keep` is what goes into the transcript: by default, all of the reply's messages.
        """
        if keep is None:
            keep = [to_entry(item) for item in pending.items if isinstance(item, QueuedMessage)]

        def finish(tx: Tx) -> None:
            reply = replies.get_pending(tx, pending.session.key)
            if reply and reply.id == pending.reply.id and reply.stopped != "corrected":
                if run_id := sessions.get(tx, reply.session).active_run:
                    runs.interrupt(tx, run_id)
                transcript.append(tx, reply.session, keep)
                final_reply.finish_reply(tx, reply, pending.earlier, notice)

        await self._db.write(finish)

    async def _prepare(self, pending: PendingReply, item: QueuedMessage) -> Entry | None:
        entry = await self._quotes.add_quote(pending.session, item, to_entry(item))
        return await self._features.prepare_input(pending.session, item, entry)

    async def _run(self, pending: PendingReply, request: RunRequest) -> bool:
        """Run the turn while streaming it. Return False if another run holds the session."""
        ended = asyncio.Event()
        streaming = asyncio.create_task(self._stream(pending, request, ended))
        try:
            run = await self._runtime.run_turn(
                request,
                backfill=self._backfill.prepare,
                on_commit=partial(final_reply.post_reply, self._settings),
            )
            ended.set()
            await asyncio.wait([streaming], timeout=_STREAM_END_S)
        finally:
            streaming.cancel()
            await asyncio.wait([streaming])
        if not streaming.cancelled():
            streaming.result()
        return run is not None

    async def _stream(
        self, pending: PendingReply, request: RunRequest, ended: asyncio.Event
    ) -> None:
        session = pending.session
        assert session.room_id
        stream = DraftStreamer(
            self._db,
            self._clock,
            self._outbox.rate_estimator,
            session,
            pending.reply,
            request.run_id,
            drafts=pending.stream,
            earlier=pending.earlier,
        )
        progress = tool_progress.ToolProgress(
            self._settings, self._db, self._clock, session, pending.reply.id
        )
        shows_tools = tool_progress.is_shown(self._settings.current, session)
        try:
            await stream.run(ended, progress.on_chunk if shows_tools else None)
        except (LoginError, StorageError):
            raise
        except Exception as error:
            # The final text is posted even if streaming fails.
            log.error("Streaming stopped: %s", where_raised(error))


def _attempts_exhausted(tx: Tx, pending: PendingReply) -> bool:
    """Whether to give up, so that a message that crashes every run is not retried for ever."""
    return runs.attempts(tx, pending.session.key, pending.reply.id) >= _MAX_RUNS
