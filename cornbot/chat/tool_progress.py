"""Show a notice in the room that lists the tool calls of a turn, and keep it up to date."""

from collections.abc import Iterable
from dataclasses import dataclass

from cornbot.chat import streaming
from cornbot.chat.streaming import streams
from cornbot.config.live_settings import LiveSettings
from cornbot.config.settings import Settings
from cornbot.core import run_event_types
from cornbot.core.clock import Clock
from cornbot.core.ids import Json, MessageId, RunId, derived_id
from cornbot.core.run_types import Chunk, Run
from cornbot.core.session_types import Session
from cornbot.db import outbox, run_log, sessions
from cornbot.db.interface import Database, Tx
from cornbot.matrix import posting
from cornbot.matrix.event_metadata import EventMetadata
from cornbot.matrix.render import escape_markdown
from cornbot.sessions.preferences import workspace_of

_MAX_LINES = 8
_UNPACED_DRAFTS = 8
_GAP_S = 10


@dataclass(slots=True)
class _ToolCall:
    what: str
    failed: bool | None = None


def is_shown(settings: Settings, session: Session) -> bool:
    """Whether tool calls are listed in this session. They are if it has a workspace."""
    return workspace_of(settings, session) is not None


def describe(logged: Iterable[tuple[str, Json]], *, ended: bool) -> str:
    """Return one line for each tool call.

    A payload may have any shape, because a third-party executor may have written it.
    """
    steps: dict[str, _ToolCall] = {}
    for event_type, payload in logged:
        step = steps.setdefault(str(payload.get("id")), _ToolCall(_summarise_call(payload)))
        if event_type == run_event_types.TOOL_RESULT:
            step.failed = bool(payload.get("is_error"))
    signs = {None: "⏹" if ended else "⏳", False: "✓", True: "✗"}
    lines = [f"{signs[step.failed]} {escape_markdown(step.what)}" for step in steps.values()]
    if len(lines) > _MAX_LINES:
        earlier = list(steps.values())[: 1 - _MAX_LINES]
        failed = sum(bool(step.failed) for step in earlier)
        summary = f"{len(earlier)} earlier calls" + (f", of which {failed} failed" * bool(failed))
        lines = [summary, *lines[1 - _MAX_LINES :]]
    return "\n".join(lines)


def _summarise_call(payload: Json) -> str:
    arguments = payload.get("arguments")
    arguments = arguments if isinstance(arguments, dict) else {}
    values = [arguments.get(key) for key in ("command", "query", "path", "name")]
    first = next((each for each in (*values, *arguments.values()) if isinstance(each, str)), "")
    words = " ".join(f"{payload.get('name')} {first[:200]}".split())
    return "".join(filter(str.isprintable, words[:80])) + "…" * (len(words) > 80)


def finish_if_not_shown(tx: Tx, run: Run) -> None:
    """Post the list of tool calls if no draft of it was ever queued.

    Call this before posting the answer, so that the list appears above it. If drafts were queued
    but the rate limit held them back, the list goes below the answer, so as not to delay it.
    """
    if not outbox.was_tried(tx, _slot(run.message_id)):
        finish(tx, run)


def finish(tx: Tx, run: Run) -> None:
    """Post the final list of tool calls. Call it after the answer, which must not wait for it."""
    session = sessions.get(tx, run.session)
    if session.room_id is None:
        return
    if text := describe(run_log.tool_events(tx, run.session, run.message_id), ended=True):
        slot = _slot(run.message_id)
        # The id includes the run, because after a correction several runs finish the same answer.
        posting.post(
            tx, session, derived_id("trail", slot, run.id), text, EventMetadata(), slot=slot
        )


def _slot(message: MessageId) -> str:
    return f"{message}.trail"


class ToolProgress:
    """Keeps one notice up to date with the tool calls of one run."""

    def __init__(
        self,
        settings: LiveSettings,
        db: Database,
        clock: Clock,
        session: Session,
        message: MessageId,
    ) -> None:
        self._settings = settings
        self._db, self._clock, self._session, self._message = db, clock, session, message
        self._run_id: RunId | None = None
        self._shown = ""
        self._shown_at = clock.monotonic()

    async def on_chunk(self, chunk: Chunk) -> None:
        match chunk.event_type:
            case run_event_types.START:
                self._run_id = chunk.payload["runId"]
            case run_event_types.TOOL_CALL | run_event_types.TOOL_RESULT:
                if text := await self._db.write(self._draft):
                    self._shown, self._shown_at = text, self._clock.monotonic()

    def _is_current(self, tx: Tx) -> bool:
        return sessions.get(tx, self._session.key).active_run == self._run_id

    def _draft(self, tx: Tx) -> str | None:
        slot = _slot(self._message)
        sent = outbox.count_events(tx, slot)
        too_soon = sent >= _UNPACED_DRAFTS and self._clock.monotonic() - self._shown_at < _GAP_S
        if too_soon or sent >= streaming.MAX_DRAFTS or not self._is_current(tx):
            return None
        room = self._session.room_id
        # Where streaming is off, the list is posted once, at the end.
        if room and not streams(tx, self._settings.current, room):
            return None
        text = describe(run_log.tool_events(tx, self._session.key, self._message), ended=False)
        if text == self._shown:
            return None
        txn_id = derived_id("trail", slot, self._run_id or "", text)
        posting.post(tx, self._session, txn_id, text, EventMetadata(final=False), slot=slot)
        return text
