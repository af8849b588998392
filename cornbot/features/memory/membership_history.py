"""Record who was in a room when, and since when its history has been open to newcomers.

Room state says only who is in a room now, so this module stores each member's periods of presence.
It does so even while memory is off. If memory is turned on later, it can then tell who was allowed
to read the earlier conversations. For the same reason it stores when a message was sent or changed,
where the transcript does not show that.

Wherever a time is uncertain, the choice here is the one that lets fewer people see a message. A
join counts from when the bot handled it, because a remote server chooses its own timestamps.
"""

import logging
import math
from collections.abc import Iterable

from cornbot.core.errors import MatrixError
from cornbot.core.ids import Json, RoomId, UserId
from cornbot.core.json_access import section, text_at
from cornbot.core.run_types import Run
from cornbot.db.interface import Database, Tx, select_in
from cornbot.features.memory.scope_types import Period
from cornbot.matrix.client import Client
from cornbot.matrix.events import Edit, RoomMessage, StateEvent
from cornbot.matrix.inbox import IncomingEvent

log = logging.getLogger(__name__)

MEMBER, VISIBILITY = "m.room.member", "m.room.history_visibility"
SHARED_HISTORY = ("shared", "world_readable")
_SETTING = "history_visibility"
_LATE_S = 2
_MILLISECOND = 0.001
_MOST_PROFILE_CHANGES = 20
_IS_JOINED = f"s.type = '{MEMBER}' AND s.membership = 'join'"


def observe(tx: Tx, incoming: IncomingEvent, bot: UserId) -> None:
    event = incoming.event
    sent_at = min(event.timestamp / 1000, tx.now)
    if isinstance(event, RoomMessage):
        # A transcript records when a message was stored. If the message arrived late, also record
        # when it was sent.
        if incoming.live and (incoming.delayed or incoming.age_s > _LATE_S):
            sql = "INSERT INTO memory_send_times VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
            tx.execute(sql, event.id, event.room, sent_at)
    elif isinstance(event, Edit):
        # The bot's own edits are covered by `note_answer_end`.
        if event.sender != bot:
            _note_change(tx, event.room, event.target)
    elif isinstance(event, StateEvent) and event.type in (MEMBER, VISIBILITY):
        # State from before the bot stored any message of the room counts from its own timestamp.
        # All later state counts from now.
        sql = "SELECT 1 FROM sessions WHERE room_id = ? AND anchor_event IS NOT NULL LIMIT 1"
        since = tx.now if incoming.live or tx.one(sql, event.room) else sent_at
        if event.type == VISIBILITY:
            # Treat the history so far as hidden, unless the bot saw this change live and the
            # previous setting was shared. Otherwise it may have missed a period of hidden history.
            was_shared = incoming.live and event.previous.get(_SETTING) in SHARED_HISTORY
            if event.previous and not was_shared:
                _note_queued_messages(tx, event.room)
                hide_until(tx, event.room, since)
        elif event.content.get("membership") == "join":
            _join(tx, event, since)
        else:
            tx.execute(
                "UPDATE memory_presence SET ended = ?"
                " WHERE user_id = ? AND room_id = ? AND ended IS NULL",
                *(sent_at, event.key, event.room),
            )


def _join(tx: Tx, event: StateEvent, since: float) -> None:
    where = "WHERE user_id = ? AND room_id = ? AND ended IS NULL"
    # A change of name or avatar is a join event too.
    is_profile_change = event.previous.get("membership") == "join"
    began = tx.value(f"SELECT began FROM memory_presence {where}", event.key, event.room)
    if began is not None and (is_profile_change or began >= event.timestamp / 1000):
        return
    # If the user's last period is still open, the bot missed their leave. Its end is unknown, so
    # the period is deleted.
    tx.execute(f"DELETE FROM memory_presence {where}", event.key, event.room)
    _note_queued_messages(tx, event.room)
    # Archives round times to a millisecond.
    row = (event.room, event.key, math.floor(since * 1000) / 1000, is_profile_change)
    tx.execute("INSERT INTO memory_presence VALUES (?, ?, ?, NULL, ?)", *row)


def _note_queued_messages(tx: Tx, room: RoomId) -> None:
    """Record when the queued messages were sent, since they are stored only later."""
    tx.execute(
        "INSERT INTO memory_send_times SELECT q.event_id, s.room_id, q.created_at - ?"
        " FROM queue q JOIN sessions s ON s.key = q.session_key WHERE s.room_id = ?"
        " ON CONFLICT DO NOTHING",
        *(2 * _MILLISECOND, room),
    )


def send_times(tx: Tx, ids: Iterable[str]) -> dict[str, float]:
    sql = "SELECT event_id, sent_at FROM memory_send_times WHERE event_id IN ({})"
    return {row[0]: row[1] for row in select_in(tx, sql, ids)}


def note_answer_end(tx: Tx, room: RoomId, run: Run) -> None:
    """Record when an answer ended, if its first part was stored earlier, as before a tool call."""
    sql = "SELECT 1 FROM messages WHERE session_key = ? AND id = ? AND created_at < ?"
    if tx.one(sql, run.session, run.message_id, tx.now):
        _note_change(tx, room, run.message_id)


def _note_change(tx: Tx, room: RoomId, message: str) -> None:
    tx.execute(
        "INSERT INTO memory_change_times VALUES (?, ?, ?) ON CONFLICT (message_id, room_id)"
        " DO UPDATE SET changed_at = excluded.changed_at",
        *(message, room, tx.now),
    )


def change_times(tx: Tx, ids: Iterable[str]) -> dict[str, float]:
    """Return when each of these messages last gained new text, if it did after it was stored."""
    sql = "SELECT message_id, MAX(changed_at) FROM memory_change_times WHERE message_id IN ({})"
    return {row[0]: row[1] for row in select_in(tx, f"{sql} GROUP BY message_id", ids)}


def hide_until(tx: Tx, room: RoomId, time: float) -> None:
    tx.execute(
        "INSERT INTO memory_hidden_history VALUES (?, ?) ON CONFLICT (room_id) DO UPDATE"
        " SET hidden_until = excluded.hidden_until"
        " WHERE excluded.hidden_until > memory_hidden_history.hidden_until",
        *(room, time),
    )


def add_past_period(tx: Tx, room: RoomId, user: UserId, period: Period) -> None:
    row = (room, user, max(period.began, -1e18), period.ended)
    tx.execute("INSERT INTO memory_presence VALUES (?, ?, ?, ?, 0)", *row)


def reconcile(tx: Tx) -> None:
    """Make the open periods match the stored room state, which can change without an event.

    After an upgrade of cornbot, this opens a period for every member.
    """
    tx.execute(
        "DELETE FROM memory_presence WHERE ended IS NULL AND NOT EXISTS (SELECT 1 FROM room_state s"
        f" WHERE s.room_id = memory_presence.room_id AND s.state_key = user_id AND {_IS_JOINED})"
    )
    tx.execute(
        "INSERT INTO memory_presence SELECT room_id, state_key, ?, NULL, 1 FROM room_state s"
        f" WHERE {_IS_JOINED} AND NOT EXISTS (SELECT 1 FROM memory_presence p"
        " WHERE p.user_id = s.state_key AND p.room_id = s.room_id AND p.ended IS NULL)",
        tx.now,
    )


def rooms_with_estimates(tx: Tx) -> list[RoomId]:
    sql = (
        "SELECT DISTINCT p.room_id FROM memory_presence p JOIN rooms r ON r.room_id = p.room_id"
        " WHERE p.estimated = 1 AND p.ended IS NULL AND r.membership = 'join'"
    )
    return [room for (room,) in tx.all(sql)]


async def replace_estimates(db: Database, client: Client, room: RoomId) -> None:
    """Replace estimated join times, of joins that the bot did not see, with the real ones.

    The homeserver is asked for the times. If it cannot tell, the estimates stay, and those members
    are given no earlier messages.
    """
    where = "WHERE room_id = ? AND estimated = 1 AND ended IS NULL"
    rows = await db.read(lambda tx: tx.all(f"SELECT user_id FROM memory_presence {where}", room))
    if not rows:
        return
    try:
        setting = await _state_event(client, room, VISIBILITY, "")
        joins = [(user, await _joined_at(client, room, user)) for (user,) in rows]
    except MatrixError as error:
        log.warning("Cannot read when the members of %s joined: %s", room, error)
        return

    def store(tx: Tx) -> None:
        if _previous(setting):
            hide_until(tx, room, _time_of(setting, tx.now))
        for user, join in joins:
            began = _time_of(join, tx.now)
            sql = f"UPDATE memory_presence SET began = ? {where} AND user_id = ? AND began > ?"
            tx.execute(sql, began, room, user, began)
            tx.execute(
                f"UPDATE memory_presence SET estimated = 0 {where} AND user_id = ?", room, user
            )

    await db.write(store)


async def _joined_at(client: Client, room: RoomId, user: UserId) -> Json:
    """Return the event with which the user last joined, skipping later changes of profile."""
    event = await _state_event(client, room, MEMBER, user)
    if text_at(event, "content", "membership") != "join":
        return {}
    for _ in range(_MOST_PROFILE_CHANGES):
        replaced = text_at(event, "unsigned", "replaces_state")
        if not replaced or _previous(event).get("membership") != "join":
            break
        if not (earlier := await _get(client, room, "event", replaced)):
            break
        event = earlier
    return event


async def _state_event(client: Client, room: RoomId, kind: str, key: str) -> Json:
    return await _get(client, room, "state", kind, key, query={"format": "event"})


async def _get(client: Client, *path: str, query: dict[str, str] | None = None) -> Json:
    """Make a GET request. A permanent refusal, as for a hidden event, gives an empty result."""
    try:
        return await client.request("GET", "rooms", *path, query=query, timeout=10)
    except MatrixError as error:
        if error.is_retryable:
            raise
        return {}


def _previous(event: Json) -> Json:
    return section(section(event, "unsigned"), "prev_content")


def _time_of(event: Json, default: float) -> float:
    stamp = event.get("origin_server_ts")
    return min(stamp / 1000, default) if type(stamp) is int and 0 < stamp < 2**53 else default
