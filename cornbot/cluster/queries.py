"""Queries on the requests that a gateway leaves for its workers."""

import base64
import json
from dataclasses import asdict, replace

from cornbot.core.ids import Json, RunId
from cornbot.core.run import RunRequest
from cornbot.core.session import Entry
from cornbot.core.turn import Image
from cornbot.db.database import Tx, to_json


def _encode(request: RunRequest) -> str:
    # Records belong to stored answers, and the worker reads those with the history.
    inputs = [
        asdict(replace(entry, records=(), images=()))
        | {"images": [(i.media_type, base64.b64encode(i.data).decode()) for i in entry.images]}
        for entry in request.inputs
    ]
    return to_json(asdict(replace(request, inputs=())) | {"inputs": inputs})


def _decode(stored: str) -> RunRequest:
    def entry(fields: Json) -> Entry:
        images = tuple(Image(kind, base64.b64decode(data)) for kind, data in fields["images"])
        fields.update(images=images, records=())
        return Entry(**fields)

    fields = json.loads(stored)
    return RunRequest(**fields | {"inputs": tuple(map(entry, fields["inputs"]))})


def add(tx: Tx, request: RunRequest, loan: Json) -> None:
    sql = "INSERT INTO handovers VALUES (?, ?, ?)"
    tx.execute(sql, request.run_id, _encode(request), to_json(loan))


def find(tx: Tx, run_id: RunId) -> tuple[RunRequest, Json] | None:
    row = tx.one("SELECT request, loan FROM handovers WHERE run_id = ?", run_id)
    return (_decode(row[0]), json.loads(row[1])) if row else None


def exists(tx: Tx, run_id: RunId) -> bool:
    return tx.one("SELECT 1 FROM handovers WHERE run_id = ?", run_id) is not None


def remove(tx: Tx, run_id: RunId) -> None:
    tx.execute("DELETE FROM handovers WHERE run_id = ?", run_id)


def remove_ended(tx: Tx) -> None:
    for table in ("handovers", "loan_calls"):
        tx.execute(
            f"DELETE FROM {table} WHERE NOT EXISTS"
            f" (SELECT 1 FROM runs WHERE runs.id = {table}.run_id AND ended_at IS NULL)"
        )


def has_lapsed(tx: Tx, run_id: RunId) -> bool:
    sql = "SELECT 1 FROM sessions WHERE active_run = ? AND lease_until <= ?"
    return tx.one(sql, run_id, tx.now) is not None


def calls_topic(run_id: RunId) -> str:
    return f"calls:{run_id}"


def add_call(tx: Tx, key: str, run_id: RunId, call: Json) -> None:
    tx.execute("INSERT INTO loan_calls VALUES (?, ?, ?, NULL)", key, run_id, to_json(call))
    tx.signal(calls_topic(run_id))


def open_calls(tx: Tx, run_id: RunId) -> list[tuple[str, Json]]:
    rows = tx.all("SELECT id, call FROM loan_calls WHERE run_id = ? AND result IS NULL", run_id)
    return [(key, json.loads(call)) for key, call in rows]


def answer_call(tx: Tx, key: str, result: Json) -> None:
    tx.execute("UPDATE loan_calls SET result = ? WHERE id = ?", to_json(result), key)
    tx.signal(key)


def call_result(tx: Tx, key: str) -> Json | None:
    stored = tx.value("SELECT result FROM loan_calls WHERE id = ?", key)
    return json.loads(stored) if stored else None
