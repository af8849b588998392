"""Store Olm sessions, the peers that need a new one, and the digests of handled messages."""

from collections.abc import Iterable
from typing import NamedTuple

from cornbot.db.interface import Tx

_KEPT_PER_PEER = 10


class Peer(NamedTuple):
    """The other device. Any device can claim any key, so the user is part of its identity."""

    user_id: str
    curve_key: str


def any_exist(tx: Tx) -> bool:
    return tx.one("SELECT 1 FROM olm_sessions LIMIT 1") is not None


def for_receiving(tx: Tx, peer: Peer) -> list[str]:
    """Return the pickles of all sessions with the peer, newest first."""
    rows = tx.all(
        "SELECT pickle FROM olm_sessions WHERE user_id = ? AND curve_key = ?"
        " ORDER BY heard_at DESC",
        *peer,
    )
    return [pickle for (pickle,) in rows]


def for_sending(tx: Tx, peers: Iterable[Peer]) -> dict[Peer, str]:
    """Return the pickle of the newest session with each peer, skipping retired sessions."""
    query = (
        "SELECT pickle FROM olm_sessions WHERE user_id = ? AND curve_key = ? AND retired = 0"
        " ORDER BY heard_at DESC LIMIT 1"
    )
    return {peer: pickle for peer in peers if (pickle := tx.value(query, *peer))}


def save_as_newest(tx: Tx, peer: Peer, session_id: str, pickle: str) -> None:
    """Save a session that was just created or received a message, and prefer it for sending."""
    newest = tx.value(
        "SELECT MAX(heard_at) FROM olm_sessions WHERE user_id = ? AND curve_key = ?", *peer
    )
    tx.execute(
        "INSERT INTO olm_sessions (user_id, curve_key, session_id, pickle, heard_at)"
        " VALUES (?, ?, ?, ?, ?) ON CONFLICT (user_id, curve_key, session_id)"
        " DO UPDATE SET pickle = excluded.pickle, heard_at = excluded.heard_at",
        *peer,
        session_id,
        pickle,
        max(tx.now, (newest or 0) + 0.001),
    )
    tx.execute(
        "DELETE FROM olm_sessions WHERE user_id = ? AND curve_key = ? AND session_id NOT IN"
        " (SELECT session_id FROM olm_sessions WHERE user_id = ? AND curve_key = ?"
        " ORDER BY heard_at DESC LIMIT ?)",
        *peer,
        *peer,
        _KEPT_PER_PEER,
    )


def advance(tx: Tx, sessions: Iterable[tuple[Peer, str, str]]) -> None:
    """Store each (peer, session id, pickle) after sending, without changing their order."""
    tx.many(
        "UPDATE olm_sessions SET pickle = ? WHERE user_id = ? AND curve_key = ? AND session_id = ?",
        [(pickle, *peer, session_id) for peer, session_id, pickle in sessions],
    )


def retire_all(tx: Tx) -> None:
    """Stop sending on every session, and mark each peer as needing a new one."""
    tx.execute("UPDATE olm_sessions SET retired = 1")
    tx.execute("DELETE FROM olm_repairs")
    tx.execute("INSERT INTO olm_repairs SELECT DISTINCT user_id, curve_key, 1, 0 FROM olm_sessions")


def was_handled(tx: Tx, digest: str) -> bool:
    return tx.one("SELECT 1 FROM olm_messages WHERE digest = ?", digest) is not None


def mark_handled(tx: Tx, digest: str) -> None:
    tx.execute("INSERT INTO olm_messages VALUES (?, ?) ON CONFLICT DO NOTHING", digest, tx.now)


def mark_broken(tx: Tx, peer: Peer) -> None:
    tx.execute(
        "INSERT INTO olm_repairs VALUES (?, ?, 1, 0)"
        " ON CONFLICT (user_id, curve_key) DO UPDATE SET needed = 1",
        *peer,
    )


def broken(tx: Tx, not_repaired_since: float) -> list[Peer]:
    rows = tx.all(
        "SELECT user_id, curve_key FROM olm_repairs WHERE needed = 1 AND done_at <= ?",
        not_repaired_since,
    )
    return [Peer(*row) for row in rows]


def mark_repaired(tx: Tx, peers: Iterable[Peer]) -> None:
    tx.many(
        "UPDATE olm_repairs SET needed = 0, done_at = ? WHERE user_id = ? AND curve_key = ?",
        [(tx.now, *peer) for peer in peers],
    )
