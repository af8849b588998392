"""Search memory on behalf of a room.

Three checks protect each search. First, the scope excludes the rooms and periods that the room may
not see, before ranking. Second, each result is checked against the scope again. Third, each result
is compared with the database and the vault, so that an index which is out of date never returns a
message that was redacted, edited or forgotten.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from cornbot.config.live_settings import LiveSettings
from cornbot.core.ids import RoomId, server_of
from cornbot.core.session_types import Session
from cornbot.db import erased_events
from cornbot.db.interface import Database, Tx
from cornbot.features.archive.read_access import may_read
from cornbot.features.archive.state_events import link
from cornbot.features.archive.vault import Vault
from cornbot.features.archive.vault_erasure import being_erased
from cornbot.features.archive.vault_listing import stamp_of
from cornbot.features.memory import (
    exclusions,
    index_source_reader,
    ranking,
    transcript_queries,
    visibility,
)
from cornbot.features.memory.index_database import IndexFile
from cornbot.features.memory.index_thread import IndexThread
from cornbot.features.memory.index_types import NO_ROOM, Passage, Source
from cornbot.features.memory.indexer import Indexer
from cornbot.features.memory.on_off_modes import Mode, all_modes, session_mode
from cornbot.features.memory.question_parsing import Query
from cornbot.features.memory.ranking import Hit
from cornbot.features.memory.scope_types import RoomTest, Scope
from cornbot.features.memory.text_embedding import Embeddings, MeaningFactory
from cornbot.sessions import model_privacy

_CATCH_UP_UNASKED_S, _CATCH_UP_ASKED_S = 0.4, 10
_FEWEST_CHECKED = 40
_MOST_JOINED = 12
_LONGEST_JOINED = 40


@dataclass(slots=True)
class Results:
    hits: list[Hit] = field(default_factory=list)
    """Best first."""
    whole_texts: dict[str, str] = field(default_factory=dict)
    """The whole text of the best messages that have several passages, by id."""
    is_complete: bool = True
    """False while the index is still being built."""
    stale: set[Source] = field(default_factory=set)
    """The sources that turned out to differ from the index."""

    def whole(self, passage: Passage, chars: int) -> Passage | None:
        """Return the message that a passage is part of, if it has at most `chars` characters."""
        text = self.whole_texts.get(passage.message.id)
        if text is None or len(text) > chars:
            return None
        return replace(passage, message=replace(passage.message, text=text), part=0, part_count=1)


class Search:
    def __init__(
        self,
        settings: LiveSettings,
        db: Database,
        vault: Vault,
        index: IndexThread,
        indexer: Indexer,
        embeddings: Embeddings,
    ) -> None:
        self._settings = settings
        self._db = db
        self._vault = vault
        self._index = index
        self._indexer = indexer
        self._embeddings = embeddings

    async def for_turn(
        self, room: RoomId, query: Query, allowed: RoomTest, in_prompt: Collection[str] = ()
    ) -> Results:
        """Find the old messages for a turn, leaving out the ids that are `in_prompt` already."""
        settings = self._settings.current

        def scope(tx: Tx) -> Scope:
            periods = visibility.readable_periods(tx, settings, room)
            usable = {source: each for source, each in periods.items() if allowed(source)}
            return visibility.automatic_scope(usable, all_modes(tx, settings))

        async def find_rooms() -> Collection[RoomId]:
            return (await self._db.read(scope)).periods

        with self._indexer.paused():
            await self._indexer.catch_up(_CATCH_UP_UNASKED_S, find_rooms=find_rooms)
            visible = await self._db.read(scope)
            meaning = await self._meaning_of(query, room, visible)
            # Fetch twice the budget, so that there are hits to replace those that do not fit.
            chars = 2 * settings.memory.chars
            return await self._search(query, visible, meaning, in_prompt, chars)

    async def on_request(
        self, session: Session, query: Query, allowed: RoomTest = lambda _: True
    ) -> Results:
        """Search for `!recall` or the `recall` tool, which work in every mode."""
        assert session.room_id
        is_complete = await self._indexer.catch_up(_CATCH_UP_ASKED_S, list_files=True)
        if not self._indexer.is_needed:
            return Results()
        scope = await self._recall_scope(session.room_id, allowed)
        mode = await self._db.read(lambda tx: session_mode(tx, self._settings.current, session))
        meaning = (
            None if mode is Mode.OFF else await self._meaning_of(query, session.room_id, scope)
        )
        return replace(await self._search(query, scope, meaning), is_complete=is_complete)

    async def in_archives(self, query: Query) -> list[Hit]:
        """Search every room's archives by words, for the operator's console."""
        return [hit for hit in await self.everywhere(query) if hit.passage.source.is_archive]

    async def everywhere(self, query: Query) -> list[Hit]:
        """Search every room's sessions and archives by words, for the operator's console."""
        await self._indexer.catch_up(_CATCH_UP_ASKED_S, list_files=True)
        if not self._indexer.is_needed:
            return []
        results = await self._search(query, None, None)
        return [hit for hit in results.hits if hit.is_match]

    async def look_up(self, room: RoomId | None, ids: Sequence[str]) -> list[Passage]:
        """Look up messages by id. Return only those that are still remembered and `room` may see.

        With None as `room`, every room is visible. Only the operator's console passes None.
        """
        await self._indexer.catch_up(_CATCH_UP_UNASKED_S)
        scope = None if room is None else await self._recall_scope(room, lambda _: True)

        def find(file: IndexFile) -> Results:
            found = file.passages_of(file.filter(scope), ids)
            return self._check_files(file, [Hit(each, 0, True) for each in found], scope)

        results = await self._db.read(partial(self._verify, await self._index.read(find)))
        passages = {hit.passage.message.id: hit.passage for hit in results.hits}
        return [passages[each] for each in ids if each in passages]

    async def links(self, room: RoomId, passages: Sequence[Passage]) -> Callable[[Passage], str]:
        """Return a function that gives the link for a passage.

        The link leads to the message or, for an archive, to the place where its conversation
        continues.
        """
        settings = self._settings.current
        bot = settings.matrix.user_id
        paths = {passage.source.name for passage in passages if passage.source.is_archive}

        def continuations(tx: Tx) -> dict[str, str]:
            pointers = visibility.archive_pointers(tx, settings) if paths else {}
            return {
                path: link(place, server_of(bot), root)
                for path in paths
                for place, root in reversed(pointers.get(path, ()))
                if may_read(tx, bot, room, place)
            }

        continued = await self._db.read(continuations)
        return lambda passage: continued.get(passage.source.name) or self.link_to(passage)

    def link_to(self, passage: Passage) -> str:
        source = passage.source
        event = passage.message.event or source.thread or source.opening
        return link(source.room, server_of(self._settings.current.matrix.user_id), event)

    async def _meaning_of(self, query: Query, room: RoomId, scope: Scope) -> MeaningFactory | None:
        if not query.text.strip() or not model_privacy.may_embed(self._settings.current, room):
            return None
        text = await self._index.read(lambda f: ranking.text_to_embed(f, f.filter(scope), query))
        return await self._embeddings.meaning_of(text, room)

    async def _recall_scope(self, room: RoomId, allowed: RoomTest) -> Scope:
        settings, indexed = self._settings.current, await self._index.read(IndexFile.legacy_rooms)
        return await self._db.read(
            lambda tx: visibility.recall_scope(tx, settings, room, indexed, allowed)
        )

    async def _search(
        self,
        query: Query,
        scope: Scope | None,
        meaning: MeaningFactory | None,
        in_prompt: Collection[str] = (),
        chars: float = math.inf,
    ) -> Results:
        def rank(file: IndexFile) -> Results:
            with file.snapshot():
                allowed, by_meaning = file.filter(scope), meaning(file) if meaning else None
                hits = ranking.rank(file, allowed, query, by_meaning, in_prompt)
                return self._check_files(file, _first(hits, chars), scope)

        generation = self._index.generation
        results = await self._db.read(partial(self._verify, await self._index.read(rank)))
        if results.stale or generation != self._index.generation:
            await self._indexer.read_again(results.stale)
            await self._indexer.catch_up(_CATCH_UP_UNASKED_S)
            results = await self._db.read(partial(self._verify, await self._index.read(rank)))
        return results

    def _check_files(self, file: IndexFile, hits: Sequence[Hit], scope: Scope | None) -> Results:
        """Drop the hits that are outside the scope, or whose archive changed since indexing."""
        hits = [h for h in hits if not scope or scope.allows(h.passage.source, h.passage.message)]
        archives = {s.name: s for hit in hits if (s := hit.passage.source).is_archive}
        stamps = file.stamps(archives=True, names=archives)
        root = self._vault.folder
        changed = {path for path in archives if stamps.get(path) != stamp_of(root, path)}
        hits = [hit for hit in hits if hit.passage.source.name not in changed]
        split = [h.passage for h in hits if 1 < h.passage.part_count <= _LONGEST_JOINED]
        texts = {each.message.id: file.whole_text(each) for each in split[:_MOST_JOINED]}
        return Results(hits, texts, stale={archives[path] for path in changed})

    def _verify(self, results: Results, tx: Tx) -> Results:
        """Drop the hits whose messages were edited, erased or excluded since indexing."""
        passages = [hit.passage for hit in results.hits]
        if not passages:
            return results
        ids = {each for p in passages for each in (p.message.id, p.message.event) if each}
        withheld = exclusions.excluded_among(tx, ids) | exclusions.being_corrected(tx)
        withheld |= being_erased(tx)
        # A message whose edit was redacted is listed as erased, but is still in its session.
        erased = set(erased_events.filter_erased(tx, ids))
        stored = transcript_queries.stored_copies(
            tx, [p for p in passages if not p.source.is_archive]
        )
        modes = all_modes(tx, self._settings.current)
        by_room = defaultdict(list)
        for passage in passages:
            by_room[passage.source.room].append(passage.message)
        for room, messages in by_room.items():
            withheld |= (
                index_source_reader.opted_out_among(tx, room, messages)
                if room != NO_ROOM
                else set()
            )

        kept, stale = [], set(results.stale)
        for hit in results.hits:
            message, source = hit.passage.message, hit.passage.source
            own_ids = {message.id, message.event}
            if not withheld.isdisjoint({*own_ids, message.sender, source.room}):
                continue
            if source.is_archive:
                kept += [hit] if erased.isdisjoint(own_ids) else []
                continue
            copy = stored.get((source.name, message.id))
            is_off = modes.of(source.room, source.thread) is Mode.OFF
            if is_off or not copy or not _agrees(copy.text, hit.passage, results):
                stale.add(source)
                continue
            # An answer gets its event id only when it is posted, which may be after it was indexed.
            current = replace(message, event=copy.event_id)
            kept.append(replace(hit, passage=replace(hit.passage, message=current)))
        return replace(results, hits=kept, stale=stale)


def _first(hits: Sequence[Hit], chars: float) -> Sequence[Hit]:
    """Return the first hits, which together have about this many characters."""
    for count, hit in enumerate(hits):
        chars -= len(hit.passage.message.text)
        if chars < 0 and count >= _FEWEST_CHECKED:
            return hits[:count]
    return hits


def _agrees(stored: str, passage: Passage, results: Results) -> bool:
    stored = stored.encode(errors="replace").decode()
    if passage.part_count == 1:
        return stored == passage.message.text
    whole = results.whole_texts.get(passage.message.id, stored)
    return whole == stored and passage.message.text in stored
