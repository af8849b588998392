"""Show an answer in the room while the model writes it. `final_reply` posts the final text.

A phone notifies on a new event but never on an edit, and many edits make a room slow to load.
Three rules follow from that:

- There is no placeholder. The first draft waits for a whole sentence (`opening_words`).
- Later drafts are edits, at growing intervals (`draft_interval`).
- When the model calls a tool, the current message gets its last edit (`split_at_tool_call`).
  Later text goes into a new message, so that the real answer triggers a notification.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from cornbot.config.settings import Settings
from cornbot.core import run_event_types
from cornbot.core.clock import Clock
from cornbot.core.ids import Json, RoomId, RunId, is_matrix_event
from cornbot.core.run_types import AnswerText, Chunk, Run
from cornbot.core.session_types import Session
from cornbot.db import outbox, queue, replies, rooms, run_log, runs, sessions
from cornbot.db.interface import Database, Tx
from cornbot.db.queue import ItemKind, QueuedRetry, QueueItem
from cornbot.db.replies import Reply
from cornbot.matrix import posting
from cornbot.matrix.event_metadata import EventMetadata
from cornbot.matrix.homeserver_rate_limit import RateEstimator
from cornbot.matrix.render import normalise, render
from cornbot.matrix.room_state_view import Room
from cornbot.matrix.split_markdown import Part, iter_parts
from cornbot.runtime import run_log_follower

_POLL_S = 0.1
_SILENCE_S = 15
_LOADING = "The model is still loading, or reading the conversation. The answer will follow."
_DELAY_NOTICES = {
    run_event_types.QUEUED: "The model is busy with other questions. This one is queued.",
    run_event_types.THINKING: "The model is still thinking. The answer will follow.",
    run_event_types.RETRY: "The model's server failed, so I am trying again.",
}


def streams(tx: Tx, settings: Settings, room: RoomId) -> bool:
    """Whether answers are streamed in this room.

    Streaming is off by default in a bridged room, because a bridge would repeat each edit.
    """
    chosen = rooms.preferences(tx, room).stream
    if chosen is not None:
        return chosen
    return settings.chat.stream and not Room(tx, room).bridged


def reply_relation(session: Session, items: Sequence[QueueItem]) -> Json:
    """Return the relation that marks an answer as a reply to its question, or {} if not needed.

    It is needed in a group room, where others may speak before the answer arrives. It is not needed
    in a thread, where each of the bot's events already points at its question.
    """
    if session.thread_root:
        return {}
    # The router stores a sender's name only where several people talk.
    asked = [item for item in items if item.kind is ItemKind.QUESTION and item.sender_name]
    if not asked:
        return {}
    question = asked[-1].inputs[-1] if isinstance(asked[-1], QueuedRetry) else asked[-1].event_id
    if not is_matrix_event(question):
        return {}
    return {"m.relates_to": {"m.in_reply_to": {"event_id": question}}}


class DraftStreamer:
    """Follows the log of one run, and posts drafts, or a notice if the model is silent."""

    def __init__(
        self,
        db: Database,
        clock: Clock,
        budget: RateEstimator,
        session: Session,
        reply: Reply,
        run_id: RunId,
        *,
        drafts: bool,
        earlier: str,
    ) -> None:
        """`earlier` is the text of an interrupted run, which this run continues."""
        self._db = db
        self._clock = clock
        self._budget = budget
        self._session = session
        self._reply = reply
        self._run_id = run_id
        self._drafts = drafts
        self._output = AnswerText(earlier)
        self._shown = self._current_text()
        self._sent = 0
        self._serial = 0
        self._began = self._last_sent = clock.monotonic()
        self._first_word: float | None = None
        self._delay_notice: str | None = _LOADING

    async def run(
        self, ended: asyncio.Event, on_chunk: Callable[[Chunk], Awaitable[None]] | None
    ) -> None:
        """Stream until `ended` is set. `on_chunk`, if given, is called for every chunk."""
        with run_log_follower.open_log(self._db, self._clock, self._run_id) as log:
            while not log.exhausted:
                # Polling, instead of waking for every chunk, leaves the CPU to the turn.
                if not on_chunk and await self._clock.wait(ended, _POLL_S):
                    return
                over = ended.is_set()
                found = await log.next(0 if over else self._poll_timeout())
                for chunk in found:
                    await self._on_chunk(chunk)
                    if on_chunk:
                        await on_chunk(chunk)
                if over and not found:
                    return
                if not log.exhausted:
                    await self._show()

    def _poll_timeout(self) -> float:
        return _POLL_S if self._drafts and self._current_text() != self._shown else 1.0

    def _current_text(self) -> str:
        return self._output.text[self._reply.sealed :].strip("\n")

    async def _on_chunk(self, chunk: Chunk) -> None:
        if chunk.event_type == run_event_types.START:
            self._sent = await self._db.write(self._begin)
        self._output.add(chunk.event_type, chunk.durable, chunk.text)
        if chunk.event_type == run_event_types.RETRY and self._sent:
            await self._db.write(self._discard_drafts)
        if chunk.text and self._first_word is None:
            self._first_word, self._delay_notice = self._clock.monotonic(), None
        elif chunk.event_type in WAITS:
            # These waits post their own notices, so no delay notice is needed.
            self._delay_notice = self._first_word = None
            text = self._output.settled[self._reply.sealed :].strip()
            if text and self._sent:
                self._reply = await self._db.write(self._split)
                self._sent = 0
            elif text and self._drafts:
                await self._db.write(self._record_skipped_split)
            self._shown = self._current_text()
        elif self._delay_notice:
            self._delay_notice = _DELAY_NOTICES.get(chunk.event_type, self._delay_notice)

    def _begin(self, tx: Tx) -> int:
        pending = replies.get_pending(tx, self._session.key)
        if pending and pending.stopped:
            runs.request_cancel(tx, self._run_id)
        self._discard_drafts(tx)
        return outbox.count_events(tx, self._reply.slot)

    def _discard_drafts(self, tx: Tx) -> None:
        """Stop counting earlier drafts as shown text, because the model is starting over."""
        if self._is_current(tx):
            outbox.limit_shown_length(tx, self._reply.id, len(self._output.settled))

    def _is_current(self, tx: Tx) -> bool:
        return sessions.get(tx, self._session.key).active_run == self._run_id

    def _split(self, tx: Tx) -> Reply:
        if not self._is_current(tx):
            return self._reply
        return split_at_tool_call(tx, self._session, self._reply, self._output.settled)

    def _record_skipped_split(self, tx: Tx) -> None:
        if self._is_current(tx):
            replies.note_passed(tx, self._reply, len(self._output.settled))

    async def _show(self) -> None:
        now, text = self._clock.monotonic(), self._current_text()
        overdue = now - self._began >= _SILENCE_S
        if self._delay_notice and overdue and self._budget.allows_draft(opening=True):
            content, self._delay_notice = (
                {"msgtype": "m.notice", **render(self._delay_notice)},
                None,
            )
            await self._draft(f"{self._reply.id}.slow", content, EventMetadata(final=False), None)
        if not self._drafts or self._first_word is None or text == self._shown or not text.strip():
            return
        if not self._sent or self._serial == 0:
            words = opening_words(text, now - self._first_word) if self._sent < MAX_DRAFTS else None
        else:
            words = text if now - self._last_sent >= draft_interval(self._sent) else None
        if not words or not self._budget.allows_draft(opening=not self._sent):
            return
        start = len(self._output.text) - len(self._output.text[self._reply.sealed :].lstrip("\n"))
        part = await asyncio.to_thread(_first_part, words)
        whole = part.end == len(normalise(words))
        piece = posting.AnswerSpan(self._reply.id, start + (len(words) if whole else part.end))
        txn_id, content = f"{self._run_id}.{self._serial}", {"msgtype": "m.text", **part.content}
        metadata = EventMetadata("answer", self._reply.inputs, final=False, reply=self._reply.id)
        await self._draft(txn_id, content, metadata, self._reply.slot, piece)
        self._shown, self._last_sent = words, now
        self._sent, self._serial = self._sent + 1, self._serial + 1
        # Once the first event is full, the rest waits for the final text.
        self._drafts = whole

    async def _draft(
        self,
        txn_id: str,
        content: Json,
        metadata: EventMetadata,
        slot: str | None,
        piece: posting.AnswerSpan | None = None,
    ) -> None:
        def enqueue(tx: Tx) -> None:
            if self._is_current(tx):
                session = self._session
                items = queue.assigned(tx, session.key, self._reply.id)
                related = {**content, **reply_relation(session, items)}
                event = posting.compose(session, txn_id, related, metadata, slot=slot, piece=piece)
                outbox.enqueue(tx, event)

        await self._db.write(enqueue)


def _first_part(markdown: str) -> Part:
    return next(iter_parts(markdown))


MAX_DRAFTS = 29
"""The most drafts for one message, including the first. The final text adds one more edit."""

_WHOLE_WITHIN_S = 0.7
_OPEN_BY_S = 2.0
_FIRST_GAP_S = 1.0
_GROWTH = 1.2
_SENTENCE_END = re.compile(
    r"""(?<!\d)[.!?…]["')\]*_]*(?=\s|$)|(?<=\S )\d+[.!?](?= [A-Z])|[。！？]|\S(?=\n\n)"""
)


def opening_words(text: str, since_first_s: float) -> str | None:
    """Return the text for the first draft, or None to wait for more.

    A push notification shows only this first draft, so it should be a whole sentence.
    """
    if since_first_s < _WHOLE_WITHIN_S or not text.strip():
        return None
    if ends := [found.end() for found in _SENTENCE_END.finditer(text)]:
        return text[: ends[-1]]
    return text if since_first_s >= _OPEN_BY_S else None


def draft_interval(events_sent: int) -> float:
    """Return the seconds to wait after this many drafts. Together they take about 14 minutes."""
    return (
        float("inf") if events_sent >= MAX_DRAFTS else _FIRST_GAP_S * _GROWTH ** (events_sent - 1)
    )


WAITS = (run_event_types.CONTEXT_WAITING, run_event_types.TOOL_CALL, run_event_types.TOOL_APPROVAL)


def split_at_tool_call(tx: Tx, session: Session, reply: Reply, before: str) -> Reply:
    """Finish the current event and start a new one. `before` is the whole output so far."""
    text, slot = before[reply.sealed :].strip("\n"), f"{reply.id}.from{len(before)}"
    metadata, extra = EventMetadata("status", reply.inputs), {"msgtype": "m.text"}
    txn_id, piece = f"{slot}.before", posting.AnswerSpan(reply.id, len(before.rstrip("\n")))
    posting.post(tx, session, txn_id, text, metadata, slot=reply.slot, extra=extra, piece=piece)
    replies.seal(tx, reply, len(before), slot)
    return replace(reply, sealed=len(before), slot=slot)


def split_at_missed_tool_call(tx: Tx, reply: Reply, run: Run) -> Reply:
    """Start a new message at a tool call that `DraftStreamer` had not seen when the run ended."""
    logged = run_log.from_first(tx, run.id, WAITS) if outbox.count_events(tx, reply.slot) else []
    if not logged:
        return reply
    rest, lengths = AnswerText(), []
    for chunk in logged:
        rest.add(chunk.event_type, chunk.durable, chunk.text)
        if chunk.event_type in WAITS:
            lengths.append(len(rest.settled))
    passed = max(reply.sealed, replies.passed(tx, reply))
    for length in lengths:
        cut = len(run.output) - len(rest.text) + length
        if run.output[passed:cut].strip() and run.output[cut:].strip():
            return split_at_tool_call(
                tx, sessions.get(tx, reply.session), reply, run.output[:cut].rstrip("\n")
            )
    return reply
