"""Queries on the runs that a gateway queues for workers, and on their calls to gateway tools.

The table `handovers` holds each waiting run. The table `loan_calls` holds a worker's calls of the
tools that run on the gateway. Do not change the tables' names or JSON formats, because runs may be
waiting in them during an upgrade.
"""

import base64
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace

from cornbot.core.executor_types import Image, ToolCall, ToolResult
from cornbot.core.ids import Json, RunId
from cornbot.core.run_types import RunRequest
from cornbot.core.session_types import Entry
from cornbot.db import runs
from cornbot.db.interface import Tx, to_json
from cornbot.db.postgres.transaction import PostgresTx


@dataclass(frozen=True, slots=True)
class WaitingRun:
    """What a worker needs to execute a run."""

    request: RunRequest
    additions: Json
    """The gateway's prompt parts and tools, from `RemoteToolServer.describe`."""


@dataclass(frozen=True, slots=True)
class _RunRow:
    request: str
    additions: str


@dataclass(frozen=True, slots=True)
class _CallRow:
    id: str
    call: str


def add(tx: PostgresTx, request: RunRequest, additions: Json) -> None:
    sql = "INSERT INTO handovers VALUES (?, ?, ?)"
    tx.send(sql, request.run_id, _encode_request(request), to_json(additions))


def find(tx: Tx, run_id: RunId) -> WaitingRun | None:
    sql = "SELECT request, loan AS additions FROM handovers WHERE run_id = ?"
    row = tx.one_as(_RunRow, sql, run_id)
    return WaitingRun(_decode_request(row.request), json.loads(row.additions)) if row else None


def exists(tx: Tx, run_id: RunId) -> bool:
    return tx.value("SELECT 1 FROM handovers WHERE run_id = ?", run_id) is not None


def remove(tx: Tx, run_id: RunId) -> None:
    tx.execute("DELETE FROM handovers WHERE run_id = ?", run_id)


def remove_ended(tx: Tx) -> None:
    for table in ("handovers", "loan_calls"):
        tx.execute(
            f"DELETE FROM {table} WHERE NOT EXISTS"
            f" (SELECT 1 FROM runs WHERE runs.id = {table}.run_id AND ended_at IS NULL)"
        )


def is_active(tx: Tx, run_id: RunId) -> bool:
    """Whether the run is stored and has not ended."""
    status = runs.status(tx, run_id)
    return status is not None and not status.ended


def lease_expired(tx: Tx, run_id: RunId) -> bool:
    sql = "SELECT 1 FROM sessions WHERE active_run = ? AND lease_until <= ?"
    return tx.value(sql, run_id, tx.now) is not None


def calls_topic(run_id: RunId) -> str:
    return f"calls:{run_id}"


def add_call(tx: Tx, key: str, run_id: RunId, call: ToolCall) -> None:
    tx.execute("INSERT INTO loan_calls VALUES (?, ?, ?, NULL)", key, run_id, to_json(asdict(call)))
    tx.signal(calls_topic(run_id))


def unanswered_calls(tx: Tx, run_id: RunId) -> dict[str, ToolCall]:
    """Return the run's calls that have no result, by their keys."""
    sql = "SELECT id, call FROM loan_calls WHERE run_id = ? AND result IS NULL"
    return {row.id: ToolCall(**json.loads(row.call)) for row in tx.all_as(_CallRow, sql, run_id)}


def set_call_result(tx: Tx, key: str, result: ToolResult) -> None:
    fields = asdict(result) | {"images": _encode_images(result.images)}
    tx.execute("UPDATE loan_calls SET result = ? WHERE id = ?", to_json(fields), key)
    tx.signal(key)


def call_result(tx: Tx, key: str) -> ToolResult | None:
    stored = tx.value("SELECT result FROM loan_calls WHERE id = ?", key)
    if not stored:
        return None
    fields = json.loads(stored)
    return ToolResult(**fields | {"images": _decode_images(fields.get("images", ()))})


def _encode_request(request: RunRequest) -> str:
    # Leave out `records`. Only stored answers have them, and the worker reads those from the
    # history.
    inputs = [
        asdict(replace(entry, records=(), images=())) | {"images": _encode_images(entry.images)}
        for entry in request.inputs
    ]
    return to_json(asdict(replace(request, inputs=())) | {"inputs": inputs})


def _decode_request(stored: str) -> RunRequest:
    fields = json.loads(stored)
    inputs = tuple(
        Entry(**entry | {"images": _decode_images(entry["images"]), "records": ()})
        for entry in fields["inputs"]
    )
    return RunRequest(**fields | {"inputs": inputs})


def _encode_images(images: Iterable[Image]) -> list[list[str]]:
    return [[image.media_type, base64.b64encode(image.data).decode()] for image in images]


def _decode_images(stored: Iterable[list[str]]) -> tuple[Image, ...]:
    return tuple(Image(media_type, base64.b64decode(data)) for media_type, data in stored)
