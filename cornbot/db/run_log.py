"""Queries on a run's log, which holds the numbered chunks that streams and drafts read."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from cornbot.core import run_event_types
from cornbot.core.ids import Json, MessageId, RunId, SessionKey
from cornbot.core.model_output_envelope import PROTOCOL_VERSION
from cornbot.core.run_types import Chunk
from cornbot.db.interface import Tx, placeholders, to_json

_ALL = 2**31 - 1


@dataclass(frozen=True, slots=True)
class PendingChunk:
    """A chunk that is yet to be stored. Its payload is JSON text, so it can no longer change."""

    event_type: str
    payload: str
    protocol: int | None = PROTOCOL_VERSION
    fields: Json = field(default_factory=dict)
    """The remaining fields of `Chunk` that differ from their defaults."""

    @property
    def durable(self) -> bool:
        return self.fields.get("persistence") == "durable"

    def body(self) -> str:
        return f"[{to_json({'protocol': self.protocol, **self.fields})},{self.payload}]"


def topic(run_id: RunId) -> str:
    return f"log:{run_id}"


def append(tx: Tx, run_id: RunId, lines: Sequence[tuple[int, PendingChunk]]) -> None:
    if lines:
        rows = [(run_id, index, line.event_type, line.body()) for index, line in lines]
        tx.many("INSERT INTO chunks VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", rows)
        tx.signal(topic(run_id))


def append_runtime_chunk(tx: Tx, run_id: RunId, event_type: str, payload: Json) -> None:
    """Append one of the runtime's chunks after whatever the log holds."""
    newest = last_index(tx, run_id)
    append(
        tx,
        run_id,
        [(0 if newest is None else newest + 1, PendingChunk(event_type, to_json(payload)))],
    )


def last_index(tx: Tx, run_id: RunId) -> int | None:
    index: int | None = tx.value("SELECT MAX(chunk_index) FROM chunks WHERE run_id = ?", run_id)
    return index


def after(tx: Tx, run_id: RunId, index: int, limit: int = _ALL) -> list[Chunk]:
    """Return the chunks that follow `index`, in order."""
    rows = tx.all(
        "SELECT chunk_index, event_type, body FROM chunks WHERE run_id = ? AND chunk_index > ?"
        " ORDER BY chunk_index LIMIT ?",
        run_id,
        index,
        limit,
    )
    found = []
    for number, event_type, body in rows:
        fields, payload = json.loads(body)
        found.append(Chunk(number, event_type, payload, **fields))
    return found


def from_first(tx: Tx, run_id: RunId, event_types: Sequence[str]) -> list[Chunk]:
    """Return the log from its first chunk of one of these types to its end."""
    sql = "SELECT MIN(chunk_index) FROM chunks WHERE run_id = ?"
    first = tx.value(f"{sql} AND event_type IN ({placeholders(event_types)})", run_id, *event_types)
    return [] if first is None else after(tx, run_id, first - 1)


def store_records(
    tx: Tx,
    key: SessionKey,
    message: MessageId,
    run_id: RunId,
    lines: Sequence[tuple[int, PendingChunk]],
) -> None:
    """Store durable messages as records of the answer, each at most once."""
    for index, line in lines:
        tx.execute(
            "INSERT INTO records (session_key, message_id, run_id, chunk_index, event_type,"
            " payload, protocol, conversational) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
            " ON CONFLICT DO NOTHING",
            key,
            message,
            run_id,
            index,
            line.event_type,
            line.payload,
            line.protocol,
            line.fields.get("conversational"),
        )


def tool_events(tx: Tx, key: SessionKey, message: MessageId) -> list[tuple[str, Json]]:
    """Return the type and payload of each tool call and result, over all runs of an answer."""
    rows = tx.all(
        "SELECT event_type, body FROM runs JOIN chunks ON chunks.run_id = runs.id"
        " WHERE session_key = ? AND message_id = ? AND event_type IN (?, ?)"
        " ORDER BY created_at, run_id, chunk_index",
        key,
        message,
        run_event_types.TOOL_CALL,
        run_event_types.TOOL_RESULT,
    )
    return [(event_type, json.loads(body)[1]) for event_type, body in rows]


def last_event_type(tx: Tx, run_id: RunId) -> str | None:
    sql = "SELECT event_type FROM chunks WHERE run_id = ? ORDER BY chunk_index DESC LIMIT 1"
    event_type: str | None = tx.value(sql, run_id)
    return event_type
