"""Queries on the sweeps that another machine has asked for."""

import json

from cornbot.core.ids import Json
from cornbot.db.database import Tx, to_json

TOPIC = "fold.sweep_requests"


def add(tx: Tx, request: str, dry_run: bool) -> None:
    tx.execute("INSERT INTO sweep_requests (id, dry_run) VALUES (?, ?)", request, dry_run)
    tx.signal(TOPIC)


def take(tx: Tx) -> list[tuple[str, bool]]:
    """Those that a dead gateway had taken are among them."""
    rows = tx.all("UPDATE sweep_requests SET taken = 1 WHERE answer IS NULL RETURNING id, dry_run")
    return [(request, bool(dry_run)) for request, dry_run in rows]


def withdraw_untaken(tx: Tx, request: str) -> bool:
    return bool(tx.execute("DELETE FROM sweep_requests WHERE id = ? AND taken = 0", request))


def answer(tx: Tx, request: str, said: Json) -> None:
    tx.execute("UPDATE sweep_requests SET answer = ? WHERE id = ?", to_json(said), request)
    tx.signal(request)


def collect(tx: Tx, request: str) -> Json | None:
    sql = "DELETE FROM sweep_requests WHERE id = ? AND answer IS NOT NULL RETURNING answer"
    stored = tx.value(sql, request)
    return json.loads(stored) if stored else None
