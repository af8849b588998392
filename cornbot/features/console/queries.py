"""The queries behind the console's pages. They read across all rooms, and change nothing."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

from cornbot.core.ids import EventId, Json, MessageId, RoomId, RunId, SessionKey, UserId
from cornbot.core.run_types import RunStatus
from cornbot.core.session_types import Entry
from cornbot.db import queue, replies, room_names, transcript
from cornbot.db.interface import Tx
from cornbot.features.console.pagination import Page

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

TITLE_CHARS = 160
_NEEDS_APPROVAL = (
    "CASE WHEN EXISTS (SELECT 1 FROM tool_calls c WHERE c.state = 'asking' AND c.run_id = {})"
    " THEN 1 ELSE 0 END AS needs_approval"
)
_WORKSPACE_STATE = (
    "CASE WHEN b.snapshot IS NULL AND b.workspace IS NOT NULL AND s.active_run IS NOT NULL"
    " THEN 'waiting' WHEN b.snapshot <> w.snapshot THEN 'dirty'"
    " WHEN b.snapshot IS NOT NULL THEN 'ready' END"
)
_FROM_SESSIONS = (
    "FROM sessions s LEFT JOIN bindings b ON b.session_key = s.key"
    " LEFT JOIN workspaces w ON w.name = b.workspace"
)
_SESSIONS = (
    "SELECT s.key, s.room_id, s.thread_root, s.active_run, s.updated_at, b.workspace,"
    f" {_WORKSPACE_STATE} AS workspace_state, {_NEEDS_APPROVAL.format('s.active_run')},"
    f" (SELECT SUBSTR(m.text, 1, {TITLE_CHARS}) FROM messages m WHERE m.session_key = s.key"
    " AND m.role = 'user' AND m.position IS NOT NULL ORDER BY m.position LIMIT 1) AS title"
    f" {_FROM_SESSIONS}"
)
_RUNS = (
    "SELECT r.id, r.session_key AS session, r.message_id, r.status, r.model, r.user_id, r.error,"
    " r.created_at, r.ended_at, r.usage, r.timings, s.room_id,"
    f" {_NEEDS_APPROVAL.format('r.id')} FROM runs r JOIN sessions s ON s.key = r.session_key"
)
_ROOM_IDS = (
    "(SELECT room_id FROM rooms WHERE membership = 'join'"
    " UNION SELECT room_id FROM sessions WHERE room_id IS NOT NULL) AS known"
)
_ROOMS = (
    "SELECT known.room_id,"
    " (SELECT COUNT(*) FROM rooms r WHERE r.room_id = known.room_id"
    " AND r.membership = 'join') AS is_joined,"
    " (SELECT COUNT(*) FROM room_state m WHERE m.room_id = known.room_id"
    " AND m.type = 'm.room.member' AND m.membership = 'join') AS members,"
    " (SELECT COUNT(*) FROM room_state e WHERE e.room_id = known.room_id"
    " AND e.type = 'm.room.encryption') AS is_encrypted,"
    " COALESCE((SELECT MAX(s.updated_at) FROM sessions s"
    f" WHERE s.room_id = known.room_id), 0) AS used_at FROM {_ROOM_IDS}"
)
_ANSWERS_GIVEN_MEMORY = (
    "FROM messages m JOIN sessions s ON s.key = m.session_key"
    " JOIN (SELECT session_key, answer, COUNT(DISTINCT message_id) AS given FROM memory_given"
    " {} GROUP BY session_key, answer) AS g ON g.session_key = m.session_key AND g.answer = m.id"
)


@dataclass(frozen=True, slots=True)
class RoomRow:
    room_id: RoomId
    is_joined: bool
    members: int
    is_encrypted: bool
    used_at: float


@dataclass(frozen=True, slots=True)
class SessionRow:
    key: SessionKey
    room_id: RoomId | None
    thread_root: EventId | None
    active_run: RunId | None
    updated_at: float
    workspace: str | None
    workspace_state: str | None
    """One of "waiting", "ready" and "dirty", or None without a workspace."""
    needs_approval: bool
    title: str | None
    """The start of its first question."""


@dataclass(frozen=True, slots=True)
class RunRow:
    id: RunId
    session: SessionKey
    message_id: MessageId
    status: RunStatus
    model: str | None
    user_id: UserId | None
    error: str | None
    created_at: float
    ended_at: float | None
    usage: Json
    timings: Json
    room_id: RoomId | None
    needs_approval: bool
    question: str | None = None
    """The start of the run's question, or None if the question is no longer stored."""


@dataclass(frozen=True, slots=True)
class AnswerRow:
    """An answer that was given old messages."""

    session: SessionKey
    answer: MessageId
    room_id: RoomId
    created_at: float
    given: int
    question: str | None = None


@dataclass(frozen=True, slots=True)
class GivenRow:
    """One old message that an answer was given."""

    message_id: str
    place: int
    """Its rank, counted from 0."""
    by_tool: bool


def with_room_names(tx: Tx, bot: UserId, rows: Iterable["DataclassInstance"]) -> list[Json]:
    """Turn rows that have a `room_id` into JSON, adding the room's name as `room`."""
    name_of = cache(lambda room: room_names.room_name(tx, room, bot) if room else None)
    return [{**fields, "room": name_of(fields["room_id"])} for fields in map(asdict, rows)]


# Rooms


def count_rooms(tx: Tx) -> int:
    return int(tx.value(f"SELECT COUNT(*) FROM {_ROOM_IDS}"))


def rooms(tx: Tx, page: Page) -> list[RoomRow]:
    """Return the rooms that the bot is in or has sessions of, the most recently used first."""
    sql = f"{_ROOMS} ORDER BY used_at DESC, known.room_id LIMIT ? OFFSET ?"
    return tx.all_as(RoomRow, sql, page.size, page.offset)


def room(tx: Tx, room_id: str) -> RoomRow | None:
    return tx.one_as(RoomRow, f"{_ROOMS} WHERE known.room_id = ?", room_id)


# Sessions. Where a function takes a room, None stands for the HTTP API.


def count_sessions_in(tx: Tx, room_id: RoomId | None) -> int:
    sql = f"SELECT COUNT(*) FROM sessions WHERE room_id {'= ?' if room_id else 'IS NULL'}"
    return int(tx.value(sql, *filter(None, [room_id])))


def sessions_in(tx: Tx, room_id: RoomId | None, page: Page) -> list[SessionRow]:
    sql = (
        f"{_SESSIONS} WHERE s.room_id {'= ?' if room_id else 'IS NULL'}"
        " ORDER BY s.updated_at DESC, s.key LIMIT ? OFFSET ?"
    )
    return tx.all_as(SessionRow, sql, *filter(None, [room_id]), page.size, page.offset)


def session(tx: Tx, key: str) -> SessionRow | None:
    return tx.one_as(SessionRow, f"{_SESSIONS} WHERE s.key = ?", key)


def sessions_of_workspace(tx: Tx, workspace: str, page: Page) -> list[SessionRow]:
    sql = (
        f"{_SESSIONS} WHERE b.workspace = ?"
        " ORDER BY s.active_run IS NULL, s.updated_at DESC, s.key LIMIT ? OFFSET ?"
    )
    return tx.all_as(SessionRow, sql, workspace, page.size, page.offset)


def count_sessions_by_state(tx: Tx, workspace: str) -> dict[str, int]:
    """Count a workspace's sessions by `workspace_state`. An empty key stands for no state."""
    sql = f"SELECT {_WORKSPACE_STATE}, COUNT(*) {_FROM_SESSIONS} WHERE b.workspace = ? GROUP BY 1"
    return {state or "": count for state, count in tx.all(sql, workspace)}


# Messages


def count_messages(tx: Tx, key: SessionKey) -> int:
    sql = "SELECT COUNT(position) FROM messages WHERE session_key = ?"
    return int(tx.value(sql, key))


def index_of_message(tx: Tx, key: SessionKey, position: int) -> int:
    sql = "SELECT COUNT(*) FROM messages WHERE session_key = ? AND position < ?"
    return int(tx.value(sql, key, position))


def messages(tx: Tx, key: SessionKey, page: Page) -> list[Entry]:
    sql = (
        "SELECT id, role, text, sender, sender_name, created_at FROM messages"
        " WHERE session_key = ? AND position IS NOT NULL ORDER BY position LIMIT ? OFFSET ?"
    )
    return tx.all_as(Entry, sql, key, page.size, page.offset)


def question_in_room(tx: Tx, key: SessionKey, answer: MessageId) -> str | None:
    """Return the text that an answer in a room replied to, even if `!clear` has set it aside."""
    pending = replies.get_pending(tx, key)
    is_pending = pending is not None and pending.id == answer
    events = pending.inputs if pending and is_pending else replies.inputs_of(tx, key, answer)
    texts = []
    for event in events:
        copies = (copy.entry for copy in transcript.copies_of(tx, event))
        stored = transcript.find(tx, key, MessageId(event)) or next(copies, None)
        if found := stored or queue.find(tx, event):
            texts.append(found.text)
    return "\n".join(texts) or None


def _question_over_http(tx: Tx, run: RunRow) -> str | None:
    """Return the question of an HTTP run.

    No row links such a run to its input, so take the first user message that was stored after the
    previous answer.
    """
    text: str | None = tx.value(
        "SELECT text FROM messages WHERE session_key = ? AND role = 'user' AND created_at <= ?"
        " AND created_at >= (SELECT COALESCE(MAX(ended_at), 0) FROM runs WHERE session_key = ?"
        " AND message_id <> ? AND created_at < ?) ORDER BY position IS NULL, created_at LIMIT 1",
        *(run.session, run.ended_at or tx.now),
        *(run.session, run.message_id, run.created_at),
    )
    return text


# Runs


def count_runs(tx: Tx, key: SessionKey | None = None) -> int:
    sql = f"SELECT COUNT(*) FROM runs {'WHERE session_key = ?' if key else ''}"
    return int(tx.value(sql, *filter(None, [key])))


def latest_runs(tx: Tx, page: Page, key: SessionKey | None = None) -> list[RunRow]:
    """Return the runs of one session or of all: those under way, then the newest."""
    sql = (
        f"{_RUNS} {'WHERE r.session_key = ?' if key else ''}"
        " ORDER BY r.ended_at IS NOT NULL, r.created_at DESC, r.id LIMIT ? OFFSET ?"
    )
    return _with_questions(tx, tx.all_as(RunRow, sql, *filter(None, [key]), page.size, page.offset))


def run(tx: Tx, run_id: str) -> RunRow | None:
    return next(
        iter(_with_questions(tx, tx.all_as(RunRow, f"{_RUNS} WHERE r.id = ?", run_id))), None
    )


def next_attempt(tx: Tx, earlier: RunRow) -> RunId | None:
    """Return the newest run that took over this run's answer, as one does after a restart."""
    run_id: RunId | None = tx.value(
        "SELECT id FROM runs WHERE session_key = ? AND message_id = ? AND created_at > ?"
        " ORDER BY created_at DESC LIMIT 1",
        *(earlier.session, earlier.message_id, earlier.created_at),
    )
    return run_id


def _with_questions(tx: Tx, runs: Sequence[RunRow]) -> list[RunRow]:
    def question_of(run: RunRow) -> str | None:
        if run.room_id:
            return question_in_room(tx, run.session, run.message_id)
        return _question_over_http(tx, run)

    return [replace(run, question=_as_title(question_of(run))) for run in runs]


def _as_title(text: str | None) -> str | None:
    return text and text[:TITLE_CHARS]


# Answers that were given old messages from memory. `message` selects those given that message.


def count_answers_given_memory(tx: Tx, message: str | None = None) -> int:
    source = _ANSWERS_GIVEN_MEMORY.format("WHERE message_id = ?" if message else "")
    return int(tx.value(f"SELECT COUNT(*) {source}", *filter(None, [message])))


def answers_given_memory(tx: Tx, page: Page, message: str | None = None) -> list[AnswerRow]:
    source = _ANSWERS_GIVEN_MEMORY.format("WHERE message_id = ?" if message else "")
    sql = (
        f"SELECT g.session_key AS session, g.answer, s.room_id, m.created_at, g.given {source}"
        " ORDER BY m.created_at DESC, m.id LIMIT ? OFFSET ?"
    )
    return [
        replace(row, question=_as_title(question_in_room(tx, row.session, row.answer)))
        for row in tx.all_as(AnswerRow, sql, *filter(None, [message]), page.size, page.offset)
    ]


def given_to(tx: Tx, key: SessionKey, answer: MessageId) -> list[GivenRow]:
    sql = (
        "SELECT message_id, place, by_tool FROM memory_given WHERE session_key = ? AND answer = ?"
        " ORDER BY by_tool, place"
    )
    return tx.all_as(GivenRow, sql, key, answer)
