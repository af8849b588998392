"""Queries on the Megolm room keys, and on the devices that the bot shares its keys with."""

from collections.abc import Iterable
from typing import NamedTuple

from cornbot.db.encryption.olm_sessions import Peer
from cornbot.db.interface import Tx

_KEY = "room_id, session_id, owner, exported, first_index, curve_key, signing_key, cross_signed"
_SHARE = "user_id, device_id, curve_key, room_id, session_id, session_key, shared_history"


class RoomKey(NamedTuple):
    """A Megolm key. `owner` is the user who sent it, or empty if that is not known."""

    room_id: str
    session_id: str
    owner: str
    exported: str
    first_index: int
    curve_key: str
    signing_key: str
    cross_signed: bool


class Share(NamedTuple):
    """One delivery of the bot's room key to a device.

    `session_key` starts at the first message that the device may read.
    """

    user_id: str
    device_id: str
    """Empty means all of the user's devices. It is used while their server cannot list them."""
    curve_key: str
    room_id: str
    session_id: str
    session_key: str
    shared_history: bool


def find(tx: Tx, room_id: str, session_id: str) -> list[RoomKey]:
    rows = tx.all(
        f"SELECT {_KEY} FROM room_keys WHERE room_id = ? AND session_id = ?", room_id, session_id
    )
    return [RoomKey(*row) for row in rows]


def add(tx: Tx, key: RoomKey, *, backed_up: bool = False) -> None:
    """Store the key, unless the stored one starts at the same message or an earlier one."""
    tx.execute(
        f"INSERT INTO room_keys ({_KEY}, backed_up) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
        " ON CONFLICT (room_id, session_id, owner) DO UPDATE SET exported = excluded.exported,"
        " first_index = excluded.first_index, backed_up = excluded.backed_up"
        " WHERE excluded.first_index < room_keys.first_index",
        *key[:-1],
        int(key.cross_signed),
        int(backed_up),
    )


def mark_cross_signed(tx: Tx, key: RoomKey) -> None:
    tx.execute(
        "UPDATE room_keys SET cross_signed = 1, backed_up = 0"
        " WHERE room_id = ? AND session_id = ? AND owner = ?",
        *key[:3],
    )


def not_backed_up(tx: Tx, limit: int) -> list[RoomKey]:
    rows = tx.all(f"SELECT {_KEY} FROM room_keys WHERE backed_up = 0 LIMIT ?", limit)
    return [RoomKey(*row) for row in rows]


def mark_backed_up(tx: Tx, keys: Iterable[RoomKey]) -> None:
    tx.many(
        "UPDATE room_keys SET backed_up = 1 WHERE room_id = ? AND session_id = ? AND owner = ?"
        " AND first_index = ? AND cross_signed = ?",
        [(*key[:3], key.first_index, int(key.cross_signed)) for key in keys],
    )


def mark_none_backed_up(tx: Tx) -> None:
    tx.execute("UPDATE room_keys SET backed_up = 0")


def claim_message_index(tx: Tx, session_id: str, sender: str, position: int, event_id: str) -> str:
    """Return the first event that used this message index. Any other event is a replay."""
    place = (session_id, sender, position)
    if tx.execute(
        "INSERT INTO message_indexes VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", *place, event_id
    ):
        return event_id
    first: str = tx.value(
        "SELECT event_id FROM message_indexes WHERE session_id = ? AND sender = ? AND position = ?",
        *place,
    )
    return first


def queue_shares(tx: Tx, shares: Iterable[Share]) -> None:
    tx.many(
        f"INSERT INTO shares ({_SHARE}, at, sent) VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0)"
        " ON CONFLICT DO NOTHING",
        [(*share, tx.now) for share in shares],
    )


def pending_shares(tx: Tx) -> list[Share]:
    return [Share(*row) for row in tx.all(f"SELECT {_SHARE} FROM shares WHERE sent = 0")]


def mark_shares_sent(tx: Tx, shares: Iterable[Share]) -> None:
    tx.many(
        "UPDATE shares SET sent = 1 WHERE user_id = ? AND device_id = ? AND session_id = ?",
        [(share.user_id, share.device_id, share.session_id) for share in shares],
    )


def requeue_share(tx: Tx, user_id: str, device_id: str, session_id: str) -> None:
    """Send a key again, but only if this device was given it before."""
    tx.execute(
        "UPDATE shares SET sent = 0 WHERE user_id = ? AND device_id = ? AND session_id = ?"
        " AND device_id <> ''",
        user_id,
        device_id,
        session_id,
    )


def requeue_shares(tx: Tx, peer: Peer) -> None:
    """Send again every key that this device was given."""
    tx.execute("UPDATE shares SET sent = 0 WHERE user_id = ? AND curve_key = ?", *peer)
