"""Searching the archives that a room may read."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

from cornbot.config.live import LiveSettings
from cornbot.core.errors import CornbotError, Refused
from cornbot.core.ids import RoomId, server_of
from cornbot.core.turn import Tool, ToolCall, ToolResult
from cornbot.db import erasures
from cornbot.db.database import Database, Tx
from cornbot.feature import TurnContext
from cornbot.features.archive import state_queries
from cornbot.features.archive.permissions import may_read
from cornbot.features.archive.search_index import SearchIndex
from cornbot.features.archive.search_queries import NO_ROOM, Found
from cornbot.features.archive.search_terms import MOST_WORDS, phrases, snippet
from cornbot.features.archive.state_events import FOLD, LIFECYCLE, link, trusted
from cornbot.sessions.model_rules import may_send_to_model
from cornbot.sessions.preferences import model_label

_SHOWN = 5
_UNFILED_TRIED = 25
_LONGEST_QUERY = 500


@dataclass(frozen=True, slots=True)
class Hit:
    path: str
    day: str
    snippet: str
    link: str


class Recall:
    def __init__(self, settings: LiveSettings, db: Database, index: SearchIndex) -> None:
        self._settings = settings
        self._db = db
        self._index = index

    async def search(
        self,
        room: RoomId,
        query: str,
        *,
        chars: int = 200,
        allowed: Callable[[RoomId], bool] = lambda _: True,
    ) -> list[Hit]:
        """Raises Refused for a query that is too long."""
        if len(query) > _LONGEST_QUERY or len(query.split()) > MOST_WORDS:
            raise Refused(
                f"A search takes at most {MOST_WORDS} words and {_LONGEST_QUERY} characters."
            )
        sought = phrases(query)
        if not sought or not self._index.is_needed:
            return []
        bot, filed = self._settings.current.matrix.user_id, await self._index.rooms()
        sources = [RoomId(each) for each in filed if each != NO_ROOM and allowed(RoomId(each))]
        readable = await self._db.read(
            lambda tx: [s for s in sources if may_read(tx, bot, room, s)]
        )
        found = await self._find(sought, readable, _SHOWN)
        if len(found) < _SHOWN and NO_ROOM in filed:
            found += await self._find(sought, [NO_ROOM], _UNFILED_TRIED)
        links = await self._db.read(lambda tx: self._links(tx, room, found))
        shown = [each for each in found if each.path in links][:_SHOWN]
        return [Hit(f.path, f.day, snippet(f.text, sought, chars), links[f.path]) for f in shown]

    async def _find(self, sought: list[str], rooms: Collection[str], limit: int) -> list[Found]:
        """Search without redacted messages, which the vault has for as long as it is read-only."""
        while True:
            found = await self._index.search(sought, rooms, limit)
            events = {event for each in found for event in each.events}
            redacted = await self._db.read(partial(erasures.among_or_queued, ids=events))
            if not redacted:
                return found
            await self._index.withhold(redacted)

    def _links(self, tx: Tx, room: RoomId, found: list[Found]) -> dict[str, str]:
        """Where each conversation carries on: its fold, else its segment, else where it began.

        An archive filed under no room is found only through a room that a trusted writer gave it.
        """
        settings = self._settings.current
        bot = settings.matrix.user_id
        via, paths = server_of(bot), [each.path for each in found]
        links = {f.path: link(RoomId(f.room), via, f.event) for f in found if f.room != NO_ROOM}
        for kind in (LIFECYCLE, FOLD):
            for held in state_queries.mentioning(tx, kind, paths):
                path = held.content.get("vault")
                if not isinstance(path, str) or path not in paths:
                    continue
                if trusted(settings, held.sender) and may_read(tx, bot, room, held.room):
                    links[path] = link(held.room, via, held.key)
        return links

    def tools(self, scope: TurnContext) -> list[Tool]:
        """Recall as a tool, offered once there is a vault."""
        room = scope.session.room_id
        if room is None or not self._index.is_needed:
            return []

        async def run(call: ToolCall) -> ToolResult:
            query = call.arguments.get("query")
            if not isinstance(query, str):
                return ToolResult("Give the words to search for as `query`.", is_error=True)
            try:
                return ToolResult(await self._for_model(scope, room, query))
            except CornbotError as error:
                return ToolResult(str(error), is_error=True)

        description = (
            "Search earlier, archived conversations. Every word must occur, so give one to three "
            "keywords. Returns dated excerpts."
        )
        schema = {
            "type": "object",
            "properties": {"query": {"type": "string"}},
            "required": ["query"],
        }
        return [Tool("recall", description, schema, run, essential=False, priority=20)]

    async def _for_model(self, scope: TurnContext, room: RoomId, query: str) -> str:
        settings, session = self._settings.current, scope.session
        label = await self._db.read(lambda tx: model_label(tx, settings, session, scope.user))
        hits = await self.search(
            room,
            query,
            chars=600,
            allowed=lambda filed: may_send_to_model(settings, label, filed, room),
        )
        paths = [hit.path for hit in hits]
        await self._db.write(
            lambda tx: erasures.note_recalled(tx, paths, session.key, scope.message_id)
        )
        lines = (f"{hit.day} ({hit.link}): {hit.snippet}" for hit in hits)
        return "\n\n".join(lines) or "No archive holds all of those words."
