"""What each of the console's pages shows."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import version

from cornbot.config.live import LiveSettings
from cornbot.core.clock import Clock
from cornbot.core.health import Health
from cornbot.core.ids import Json, SessionKey
from cornbot.db import overview, transcript, usage
from cornbot.db.database import Database, Tx
from cornbot.features.archive import archive_format
from cornbot.features.archive.listing import list_vault
from cornbot.features.archive.vault import Archive, Unreadable, Vault
from cornbot.features.memory import record
from cornbot.features.memory.query import parse_search
from cornbot.features.memory.search import Search
from cornbot.features.memory.terms import words
from cornbot.features.memory.turn import today
from cornbot.features.workspaces import queries
from cornbot.features.workspaces.snapshot import Snapshot
from cornbot.routes import ApiError, ApiRequest, Route

_ROOMS = 200
_SESSIONS = 200
_PREVIEW = 5
_MESSAGES = 100
_RUNS = 12
_ARCHIVES = 50
_TEXT_CHARS = 200_000
_PERIODS = {"7": 7, "30": 30, "90": 90}


class Views:
    def __init__(
        self,
        settings: LiveSettings,
        db: Database,
        clock: Clock,
        health: Health,
        vault: Vault,
        search: Search,
    ) -> None:
        self._settings = settings
        self._db = db
        self._clock = clock
        self._health = health
        self._vault = vault
        self._search = search
        self._began = clock.now()
        self._version = cache(lambda: version("cornbot"))

    def routes(self) -> list[Route]:
        views = (
            *(self.overview, self.rooms, self.session, self.run),
            *(self.workspaces, self.vault, self.archive, self.usage),
        )
        summary = "For the console alone; its form may change in any release"
        return [
            Route("GET", f"/console/{view.__name__}", view, summary, versioned=False)
            for view in views
        ]

    async def overview(self, call: ApiRequest) -> Json:
        def read(tx: Tx) -> Json:
            depths = overview.depths(tx)
            runs = self._placed(tx, overview.latest_runs(tx, _RUNS))
            return {"depths": depths, "runs": runs, "days": _days(tx, 14)}

        return {
            "user_id": self._settings.current.matrix.user_id,
            "version": self._version(),
            "started_at": self._began,
            "ready": self._health.problem() is None,
            "status": self._health.describe(),
            "last_sync": self._health.last_sync,
            **await self._db.read(read),
        }

    async def rooms(self, call: ApiRequest) -> Json:
        """Every room with its newest sessions, or with `id` one room with more of them."""
        wanted = call.request.query.get("id")
        limit = _PREVIEW if wanted is None else _SESSIONS

        def read(tx: Tx) -> Json:
            name = self._namer(tx)
            rooms = [
                {**room, "name": name(room["id"]), "newest": newest}
                for room in [*overview.rooms(tx, _ROOMS), {"id": ""}]
                if wanted in (None, room["id"])
                and ((newest := overview.sessions_in(tx, room["id"], limit)) or room["id"])
            ]
            return {"rooms": rooms, "limit": limit}

        return await self._db.read(read)

    async def session(self, call: ApiRequest) -> Json:
        key = SessionKey(call.request.query.get("key", ""))

        def read(tx: Tx) -> Json:
            (session,) = self._placed(tx, [_found(overview.session(tx, key), "session")])
            entries = transcript.last(tx, key, _MESSAGES + 1)
            messages = [
                {
                    "role": entry.role,
                    "sender": entry.sender_name or entry.sender,
                    "text": entry.text[:_TEXT_CHARS],
                    "created_at": entry.created_at,
                }
                for entry in entries[-_MESSAGES:]
            ]
            runs = overview.runs_in(tx, key, _RUNS)
            return {**session, "messages": messages, "cut": len(entries) > _MESSAGES, "runs": runs}

        return await self._db.read(read)

    async def run(self, call: ApiRequest) -> Json:
        run_id = call.request.query.get("id", "")

        def read(tx: Tx) -> Json:
            (run,) = self._placed(tx, [_found(overview.run(tx, run_id), "run")])
            return {**run, "now": tx.now}

        return await self._db.read(read)

    async def workspaces(self, call: ApiRequest) -> Json:
        def describe(tx: Tx, name: str) -> Json:
            status = queries.status(tx, name)
            stored = queries.resources(tx, status.snapshot) if status.snapshot else "[]"
            return {
                "name": name,
                "state": status.state,
                "generation": status.generation,
                "error": status.error,
                "reported": status.snapshot is not None,
                "resources": [
                    {"kind": r.kind, "name": r.name, "tools": len(r.tools), "error": r.error}
                    for r in Snapshot.loads(stored).resources
                ],
                "counts": overview.context_counts(tx, name),
                "sessions": self._placed(tx, overview.sessions_bound(tx, name, _RUNS)),
            }

        names = list(self._settings.current.workspaces)
        return {"workspaces": await self._db.read(lambda tx: [describe(tx, n) for n in names])}

    async def vault(self, call: ApiRequest) -> Json:
        """The archives that hold the words `q`, or without any the newest."""
        text = call.request.query.get("q", "")[:500]
        if phrases := words(text):
            query, snippets = parse_search(text, today(self._clock)), dict[str, str]()
            sought = [word.term for word in query.words]
            for hit in await self._search.in_archives(query):
                path = hit.passage.source.name
                if len(snippets) < _ARCHIVES and path not in snippets:
                    snippets[path] = record.snippet(hit.passage.message.text, sought)
            total = len(snippets)
        else:
            paths = (await asyncio.to_thread(list_vault, self._vault.folder)).files
            # An archive's name begins with its date.
            newest = sorted(paths, key=lambda path: path.rpartition("/")[2], reverse=True)
            snippets, total = dict.fromkeys(newest[:_ARCHIVES], ""), len(paths)
        archives = await asyncio.to_thread(self._entries, snippets)
        archives = await self._db.read(lambda tx: self._placed(tx, archives))
        return {"archives": archives, "total": total, "phrases": phrases}

    async def archive(self, call: ApiRequest) -> Json:
        path = call.request.query.get("path", "")
        try:
            archive = await asyncio.to_thread(self._vault.tail, path, _TEXT_CHARS)
        except Unreadable as error:
            raise ApiError(404, "not_found", str(error)) from None
        return (await self._db.read(lambda tx: self._placed(tx, [_archive(archive)])))[0]

    async def usage(self, call: ApiRequest) -> Json:
        count = _PERIODS.get(call.request.query.get("days", ""), 30)

        def read(tx: Tx) -> Json:
            days, name = _days(tx, count), self._namer(tx)
            models, users, rooms = (
                overview.usage_by(tx, column, days[0]["name"])[:_RUNS]
                for column in ("model", "user_id", "room_id")
            )
            rooms = [{**row, "name": row["name"] and name(row["name"])} for row in rooms]
            return {"days": days, "models": models, "users": users, "rooms": rooms}

        return await self._db.read(read)

    def _entries(self, snippets: dict[str, str]) -> list[Json]:
        """An archive without a snippet is shown by its last line."""
        entries = []
        for path, snippet in snippets.items():
            with suppress(Unreadable):
                entry = _archive(self._vault.tail(path, 400))
                entries.append({**entry, "text": snippet or entry["text"].rpartition("\n")[2]})
        return entries

    def _namer(self, tx: Tx) -> Callable[[str | None], str | None]:
        bot = self._settings.current.matrix.user_id
        return cache(lambda room: overview.room_name(tx, room, bot) if room else None)

    def _placed(self, tx: Tx, rows: Iterable[Json]) -> list[Json]:
        name = self._namer(tx)
        return [{**row, "room": name(row["room_id"])} for row in rows]


def _archive(archive: Archive) -> Json:
    return {
        "path": archive.path,
        "title": archive.fields.get("title") or archive.path.rpartition("/")[2],
        "day": archive.fields.get("started", "")[:10],
        "room_id": archive.room,
        "text": archive_format.visible(archive.text).strip(),
    }


def _days(tx: Tx, count: int) -> list[Json]:
    """The last days in order, those without use included."""
    names = [usage.day_of(tx.now - back * 86400) for back in reversed(range(count))]
    used = {row["name"]: row for row in overview.usage_by(tx, "day", names[0])}
    idle = {"turns": 0, "prompt_tokens": 0, "completion_tokens": 0}
    return [used.get(name, {"name": name, **idle}) for name in names]


def _found(row: Json | None, what: str) -> Json:
    if row is None:
        raise ApiError(404, "not_found", f"There is no such {what}, or it has been pruned.")
    return row
