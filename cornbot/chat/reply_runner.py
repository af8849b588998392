"""Seeing a reply through one run."""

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
from cornbot.config.live import LiveSettings
from cornbot.core.clock import Clock
from cornbot.core.errors import LoginError, StorageError, where_raised
from cornbot.core.run import RunRequest
from cornbot.core.session import Entry
from cornbot.db import replies, runs, sessions, transcript
from cornbot.db.database import Database, Tx
from cornbot.db.queue import ItemKind, QueuedMessage
from cornbot.feature import FeatureSet
from cornbot.matrix.outbox import Outbox
from cornbot.matrix.typing_receipts import TypingAndReceipts
from cornbot.runtime.runtime import Runtime

log = logging.getLogger(__name__)
_RETRY_S = 1.0
_FOLLOWERS_S = 10
_MOST_RUNS = 25


class ReplyRunner:
    def __init__(
        self,
        settings: LiveSettings,
        db: Database,
        clock: Clock,
        features: FeatureSet,
        runtime: Runtime,
        outbox: Outbox,
        presence: TypingAndReceipts,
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
        self._presence = presence
        self._restraint = TurnRateLimiter(clock.monotonic)

    async def answer(self, due: PendingReply) -> None:
        """If the run is lost the reply stays owed, and comes round again."""
        room, key = due.session.room_id, due.session.key
        assert room
        self._presence.mark_read(room, due.items[-1].event_id)
        self._outbox.share_keys_early(room, due.audience)
        questions = [item for item in due.items if item.kind is ItemKind.QUESTION]
        if due.reply.stopped:
            return await self.give_up(due, final_reply.STOPPED)
        refusal = self._restraint.refusal(self._settings.current, questions) if due.is_new else None
        if refusal is not None:
            return await self.give_up(due, refusal)
        if not due.is_new and await self._db.read(lambda tx: _is_hopeless(tx, due)):
            notice = f"I was cut off {_MOST_RUNS} times while answering this. My log says why."
            return await self.give_up(due, notice)
        with self._presence.typing(room), self._outbox.rate_estimator.reserve_one():
            fresh = [item for item in due.items if isinstance(item, QueuedMessage)]
            inputs = [entry for item in fresh if (entry := await self._prepare(due, item))]
            # Preparing can take minutes, in which the message may be stopped or redacted.
            prepared = inputs != [to_entry(item) for item in fresh]
            if (
                prepared
                and await self._db.read(lambda tx: replies.get_pending(tx, key)) != due.reply
            ):
                return None
            if fresh and not {entry.id for entry in inputs} & set(due.reply.inputs):
                return await self.give_up(due, "", inputs)
            request = RunRequest(key, tuple(inputs), due.reply.id, questions[-1].sender)
            if not await self._run(due, request):
                with self._db.signals.listen(runs.release_topic(key)) as released:
                    await self._clock.wait(released, _RETRY_S)
        self._restraint.answered(key)
        return None

    async def give_up(
        self, due: PendingReply, notice: str, keep: Sequence[Entry] | None = None
    ) -> None:
        """Settle a reply without a run. Its messages stay in the transcript."""
        if keep is None:
            keep = [to_entry(item) for item in due.items if isinstance(item, QueuedMessage)]

        def settle(tx: Tx) -> None:
            reply = replies.get_pending(tx, due.session.key)
            if reply and reply.id == due.reply.id and reply.stopped != "corrected":
                if run_id := sessions.get(tx, reply.session).active_run:
                    runs.interrupt(tx, run_id)
                transcript.append(tx, reply.session, keep)
                final_reply.finish_reply(tx, reply, due.earlier, notice)

        await self._db.write(settle)

    async def _prepare(self, due: PendingReply, item: QueuedMessage) -> Entry | None:
        entry = await self._quotes.add_quote(due.session, item, to_entry(item))
        return await self._features.prepare_input(due.session, item, entry)

    async def _run(self, due: PendingReply, request: RunRequest) -> bool:
        ended = asyncio.Event()
        beside = asyncio.create_task(self._accompany(due, request, ended))
        try:
            run = await self._runtime.run_turn(
                request,
                backfill=self._backfill.prepare,
                on_commit=partial(final_reply.post_reply, self._settings),
            )
            ended.set()
            await asyncio.wait([beside], timeout=_FOLLOWERS_S)
        finally:
            beside.cancel()
            await asyncio.wait([beside])
        if not beside.cancelled():
            beside.result()
        return run is not None

    async def _accompany(
        self, due: PendingReply, request: RunRequest, ended: asyncio.Event
    ) -> None:
        session = due.session
        assert session.room_id
        stream = DraftStreamer(
            self._db,
            self._clock,
            self._outbox.rate_estimator,
            session,
            due.reply,
            request.run_id,
            drafts=due.stream,
            earlier=due.earlier,
        )
        progress = tool_progress.ToolProgress(
            self._settings, self._db, self._clock, session, due.reply.id
        )
        shows_tools = tool_progress.is_shown(self._settings.current, session)
        try:
            await stream.run(ended, progress.on_chunk if shows_tools else None)
        except (LoginError, StorageError):
            raise
        except Exception as error:
            # The final text does not depend on this.
            log.error("Streaming stopped: %s", where_raised(error))


def _is_hopeless(tx: Tx, due: PendingReply) -> bool:
    """A message that kills every run must not hold its session, and a paid model, for ever."""
    return runs.attempts(tx, due.session.key, due.reply.id) >= _MOST_RUNS
