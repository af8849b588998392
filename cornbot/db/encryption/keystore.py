"""The encryption store: its schema, and the queries on the bot's device state and master keys.

The store is a separate SQLite database, even when cornbot uses PostgreSQL, because it belongs to
one Matrix device. The other queries on it are in olm_sessions.py and room_keys.py.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from cornbot.core.clock import Clock
from cornbot.core.errors import StorageError
from cornbot.db.interface import Tx, to_json
from cornbot.db.migrations import Migration
from cornbot.db.sqlite import FILE_NAME, SqliteDatabase

FOLDER_NAME = "crypto"

# This schema has been released, so never edit it. Every change needs a migration, even a change to
# the format of a value in `facts` or of a pickle.
_SCHEMA = """
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);

CREATE TABLE olm_sessions (
    user_id TEXT NOT NULL,
    curve_key TEXT NOT NULL,
    session_id TEXT NOT NULL,
    pickle TEXT NOT NULL,
    heard_at DOUBLE PRECISION NOT NULL,
    -- A session from a restored copy may still receive, but must never send.
    retired INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (user_id, curve_key, session_id)
);

CREATE TABLE olm_messages (digest TEXT PRIMARY KEY, at DOUBLE PRECISION NOT NULL);

CREATE TABLE olm_repairs (
    user_id TEXT NOT NULL,
    curve_key TEXT NOT NULL,
    needed INTEGER NOT NULL,
    done_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (user_id, curve_key)
);

CREATE TABLE room_keys (
    room_id TEXT NOT NULL,
    session_id TEXT NOT NULL,
    -- Empty for a key from another client's backup, until its device is found.
    owner TEXT NOT NULL,
    exported TEXT NOT NULL,
    first_index BIGINT NOT NULL,
    curve_key TEXT NOT NULL,
    signing_key TEXT NOT NULL,
    cross_signed INTEGER NOT NULL,
    backed_up INTEGER NOT NULL,
    PRIMARY KEY (room_id, session_id, owner)
);
CREATE INDEX room_keys_to_back_up ON room_keys (backed_up) WHERE backed_up = 0;

CREATE TABLE message_indexes (
    session_id TEXT NOT NULL,
    sender TEXT NOT NULL,
    position BIGINT NOT NULL,
    event_id TEXT NOT NULL,
    PRIMARY KEY (session_id, sender, position)
);

CREATE TABLE shares (
    user_id TEXT NOT NULL,
    device_id TEXT NOT NULL,
    curve_key TEXT NOT NULL,
    room_id TEXT NOT NULL,
    session_id TEXT NOT NULL,
    session_key TEXT NOT NULL,
    at DOUBLE PRECISION NOT NULL,
    sent INTEGER NOT NULL,
    PRIMARY KEY (user_id, device_id, session_id)
);
CREATE INDEX shares_to_send ON shares (sent) WHERE sent = 0;

CREATE TABLE identities (user_id TEXT PRIMARY KEY, master_key TEXT NOT NULL);
"""
_MIGRATIONS = (
    Migration(1, _SCHEMA),
    Migration(2, "ALTER TABLE shares ADD COLUMN shared_history INTEGER NOT NULL DEFAULT 0"),
)


async def open_keystore(state: Path, clock: Clock) -> SqliteDatabase:
    return await SqliteDatabase.open(state / FOLDER_NAME, clock, _MIGRATIONS)


def read_facts(state: Path) -> dict[str, Any]:
    """Read the facts table without disturbing a daemon that has the store open."""
    path = state / FOLDER_NAME / FILE_NAME
    try:
        if not path.exists():
            return {}
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as db:
            rows = db.execute("SELECT name, value FROM facts").fetchall()
    except (OSError, sqlite3.Error) as error:
        raise StorageError(
            f"Cannot read the encryption store {path}: {error}. "
            "Run this as cornbot's user, or restore a backup with `cornbot restore`."
        ) from error
    return {name: json.loads(value) for name, value in rows}


def facts(tx: Tx) -> dict[str, Any]:
    return {name: json.loads(value) for name, value in tx.all("SELECT name, value FROM facts")}


def set_facts(tx: Tx, values: dict[str, Any]) -> None:
    tx.many(
        "INSERT INTO facts VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value",
        [(name, to_json(value)) for name, value in values.items()],
    )


def record_master_keys(tx: Tx, masters: dict[str, str]) -> list[str]:
    """Store each user's master key. Return the users who had a different one before."""
    changed = []
    for user_id, key in masters.items():
        known = tx.value("SELECT master_key FROM identities WHERE user_id = ?", user_id)
        if known != key:
            tx.execute("DELETE FROM identities WHERE user_id = ?", user_id)
            tx.execute("INSERT INTO identities VALUES (?, ?)", user_id, key)
            changed += [user_id] if known else []
    return changed


def forget_device(tx: Tx) -> None:
    """Delete everything that depends on this device's own keys. Room keys stay."""
    for table in ("olm_sessions", "olm_messages", "olm_repairs", "shares"):
        tx.execute(f"DELETE FROM {table}")


def prune(tx: Tx, before: float) -> None:
    tx.execute("DELETE FROM olm_messages WHERE at < ?", before)
    tx.execute("DELETE FROM shares WHERE at < ?", before)
    tx.execute("DELETE FROM olm_repairs WHERE needed = 0 AND done_at < ?", before)
