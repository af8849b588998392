"""Store single JSON values by name, such as the sync token."""

import json
from typing import Any

from cornbot.db.interface import Tx, to_json


def get(tx: Tx, name: str) -> Any:
    stored = tx.value("SELECT value FROM named_values WHERE name = ?", name)
    return None if stored is None else json.loads(stored)


def put(tx: Tx, name: str, value: object) -> None:
    tx.execute(
        "INSERT INTO named_values VALUES (?, ?)"
        " ON CONFLICT (name) DO UPDATE SET value = excluded.value",
        name,
        to_json(value),
    )
