"""Queries on the requests that a gateway leaves for its workers."""

import base64
import json
from dataclasses import asdict, replace

from cornbot.core.entry import Entry
from cornbot.core.ids import Json, RunId
from cornbot.core.run import RunRequest
from cornbot.core.turn import Image
from cornbot.store.database import Tx, to_json


def encode(request: RunRequest) -> str:
    # Records belong to stored answers, and the worker reads those with the history.
    inputs = [
        asdict(replace(entry, records=(), images=()))
        | {"images": [(i.media_type, base64.b64encode(i.data).decode()) for i in entry.images]}
        for entry in request.inputs
    ]
    return to_json(asdict(replace(request, inputs=())) | {"inputs": inputs})


def decode(stored: str) -> RunRequest:
    def entry(fields: Json) -> Entry:
        images = tuple(Image(kind, base64.b64decode(data)) for kind, data in fields["images"])
        fields.update(images=images, records=())
        return Entry(**fields)

    fields = json.loads(stored)
    return RunRequest(**fields | {"inputs": tuple(map(entry, fields["inputs"]))})


def add(tx: Tx, run_id: RunId, encoded: str) -> None:
    tx.execute("INSERT INTO handovers VALUES (?, ?)", run_id, encoded)


def find(tx: Tx, run_id: RunId) -> str | None:
    encoded: str | None = tx.value("SELECT request FROM handovers WHERE run_id = ?", run_id)
    return encoded


def remove(tx: Tx, run_id: RunId) -> None:
    tx.execute("DELETE FROM handovers WHERE run_id = ?", run_id)


def remove_ended(tx: Tx) -> None:
    tx.execute(
        "DELETE FROM handovers WHERE NOT EXISTS"
        " (SELECT 1 FROM runs WHERE runs.id = handovers.run_id AND ended_at IS NULL)"
    )


def has_lapsed(tx: Tx, run_id: RunId) -> bool:
    sql = "SELECT 1 FROM sessions WHERE active_run = ? AND lease_until <= ?"
    return tx.one(sql, run_id, tx.now) is not None


def exists(tx: Tx, run_id: RunId) -> bool:
    return tx.one("SELECT 1 FROM handovers WHERE run_id = ?", run_id) is not None
