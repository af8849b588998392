"""Queries on the idempotency keys of webhook requests."""

from cornbot.db.interface import Tx


def find_fingerprint(tx: Tx, request_id: str) -> str | None:
    sql = "SELECT fingerprint FROM webhook_requests WHERE id = ?"
    fingerprint: str | None = tx.value(sql, request_id)
    return fingerprint


def add(tx: Tx, request_id: str, fingerprint: str) -> None:
    tx.execute("INSERT INTO webhook_requests VALUES (?, ?)", request_id, fingerprint)
