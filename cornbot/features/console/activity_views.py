"""The data of the console's pages about activity: the overview, rooms, sessions and runs."""

from dataclasses import asdict
from functools import cached_property
from importlib.metadata import version
from typing import TypeVar

from cornbot.app_context import AppContext
from cornbot.core.ids import Json, MessageId, RoomId
from cornbot.core.session_types import Entry
from cornbot.db import queue_depths, transcript
from cornbot.db.interface import Tx
from cornbot.features.console import queries
from cornbot.features.console.approval_views import waiting_calls
from cornbot.features.console.pagination import Page, requested_page
from cornbot.features.console.queries import RoomRow, with_room_names
from cornbot.features.console.usage_views import usage_by_day
from cornbot.route_types import ApiError, ApiRequest

T = TypeVar("T")

_ROOMS_PER_PAGE = 40
_SESSIONS_PER_PAGE = 50
_SESSIONS_IN_PREVIEW = 5
_MESSAGES_PER_PAGE = 100
_ROWS_PER_CARD = 12
_LONGEST_MESSAGE = 200_000
_DAYS_IN_OVERVIEW = 14


class ActivityViews:
    """Each method answers the route `/console/NAME`."""

    def __init__(self, app: AppContext) -> None:
        self._app = app
        self._started_at = app.clock.now()

    @cached_property
    def _version(self) -> str:
        return version("cornbot")

    async def ping(self, call: ApiRequest) -> Json:
        """Let a page that needs no updates notice when the daemon stops."""
        return {}

    async def overview(self, call: ApiRequest) -> Json:
        bot, health = self._app.bot, self._app.health

        def read(tx: Tx) -> Json:
            page = requested_page(call, queries.count_runs(tx), _ROWS_PER_CARD)
            return {
                "depths": asdict(queue_depths.depths(tx)),
                "approvals": waiting_calls(tx, bot),
                "runs": with_room_names(tx, bot, queries.latest_runs(tx, page)),
                "page": asdict(page),
                "days": usage_by_day(tx, _DAYS_IN_OVERVIEW),
            }

        return {
            "user_id": bot,
            "version": self._version,
            "started_at": self._started_at,
            "ready": health.problem() is None,
            "status": health.describe(),
            "last_sync": health.last_sync,
            **await self._app.db.read(read),
        }

    async def rooms(self, call: ApiRequest) -> Json:
        """List rooms with their newest sessions, or with `id` the sessions of one room.

        An empty `id` stands for the HTTP API, whose threads have no room.
        """
        wanted = call.request.query.get("id")

        def describe(tx: Tx, room: RoomRow | None) -> Json:
            room_id: RoomId | None = room.room_id if room else None
            total = queries.count_sessions_in(tx, room_id)
            if wanted is None:
                page = Page("", 1, _SESSIONS_IN_PREVIEW, total)
            else:
                page = requested_page(call, total, _SESSIONS_PER_PAGE)
            return {
                **(with_room_names(tx, self._app.bot, [room])[0] if room else {}),
                "sessions": list(map(asdict, queries.sessions_in(tx, room_id, page))),
                "page": asdict(page),
            }

        def read(tx: Tx) -> Json:
            if wanted is not None:
                room = _found(queries.room(tx, wanted), "room") if wanted else None
                return {"rooms": [describe(tx, room)]}
            page = requested_page(call, queries.count_rooms(tx), _ROOMS_PER_PAGE)
            rooms = [describe(tx, room) for room in queries.rooms(tx, page)]
            if page.number == 1 and queries.count_sessions_in(tx, None):
                rooms.append(describe(tx, None))
            return {"rooms": rooms, "page": asdict(page)}

        return await self._app.db.read(read)

    async def session(self, call: ApiRequest) -> Json:
        """Return a transcript's last page, or the page that has the message `at`."""
        query = call.request.query

        def read(tx: Tx) -> Json:
            session = _found(queries.session(tx, query.get("key", "")), "session")
            key = session.key
            showing = total = queries.count_messages(tx, key)
            sought = transcript.find(tx, key, MessageId(query.get("at", "")))
            if sought and sought.position is not None:
                showing = queries.index_of_message(tx, key, sought.position)
            page = requested_page(call, total, _MESSAGES_PER_PAGE, showing=showing)
            run_count = queries.count_runs(tx, key)
            runs_page = requested_page(call, run_count, _ROWS_PER_CARD, parameter="runs")
            return {
                **with_room_names(tx, self._app.bot, [session])[0],
                "messages": [_message(entry, sought) for entry in queries.messages(tx, key, page)],
                "page": asdict(page),
                "runs": list(map(asdict, queries.latest_runs(tx, runs_page, key))),
                "runs_page": asdict(runs_page),
            }

        return await self._app.db.read(read)

    async def run(self, call: ApiRequest) -> Json:
        def read(tx: Tx) -> Json:
            run = _found(queries.run(tx, call.request.query.get("id", "")), "run")
            given = queries.given_to(tx, run.session, run.message_id)
            return {
                **with_room_names(tx, self._app.bot, [run])[0],
                "next_run": queries.next_attempt(tx, run),
                "approvals": waiting_calls(tx, self._app.bot, run.id),
                "given": len({row.message_id for row in given}),
                "now": None if run.status.ended else tx.now,
            }

        return await self._app.db.read(read)


def _message(entry: Entry, sought: Entry | None) -> Json:
    return {
        "key": entry.id,
        "kind": entry.role,
        "name": entry.sender_name,
        "sender": entry.sender,
        "text": entry.text[:_LONGEST_MESSAGE],
        "chars_left_out": max(0, len(entry.text) - _LONGEST_MESSAGE),
        "at": entry.created_at,
        "is_hit": sought is not None and entry.id == sought.id,
    }


def _found(row: T | None, what: str) -> T:
    if row is None:
        raise ApiError(404, "not_found", f"There is no such {what}, or it has been deleted.")
    return row
