"""The data of the console's pages about the vault: the list of archives, and one archive."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from cornbot.app_context import AppContext
from cornbot.core.ids import Json, RoomId, UserId
from cornbot.features.archive import archive_format
from cornbot.features.archive.archive_format import Block, BlockKind
from cornbot.features.archive.vault import StoredArchive, Unreadable, Vault
from cornbot.features.archive.vault_listing import list_vault
from cornbot.features.console.memory_views import requested_search
from cornbot.features.console.pagination import requested_page
from cornbot.features.console.queries import with_room_names
from cornbot.features.memory import prompt_excerpts, tokenizer
from cornbot.features.memory.index_types import Message
from cornbot.features.memory.search import Search
from cornbot.route_types import ApiError, ApiRequest

_ARCHIVES_PER_PAGE = 50
_MESSAGES_PER_PAGE = 100
_PREVIEW_CHARS = 400
_PIECE_CHARS = 20_000


@dataclass(frozen=True, slots=True)
class ArchiveRow:
    path: str
    title: str
    day: str
    room_id: RoomId | None
    text: str = ""
    """The words around a search's hit, or else the archive's last line."""
    hit_position: int | None = None


@dataclass(frozen=True, slots=True)
class Piece:
    """A message of an archive. A long one is several pieces, so that a page has a bounded size."""

    position: int
    kind: BlockKind
    name: str
    sender: UserId | None
    at: float
    text: str
    is_hit: bool = False


class VaultViews:
    def __init__(self, app: AppContext, vault: Vault, search: Search) -> None:
        self._app = app
        self._vault = vault
        self._search = search

    async def archives(self, call: ApiRequest) -> Json:
        """List the archives that best match the words `q`, or without any, all by date."""
        query = requested_search(call, self._app.clock)
        hits: dict[str, Message] = {}
        if query:
            for hit in await self._search.in_archives(query):
                hits.setdefault(hit.passage.source.name, hit.passage.message)
            paths = list(hits)
        else:
            files = (await asyncio.to_thread(list_vault, self._vault.folder)).files
            # An archive's name begins with its date.
            paths = sorted(files, key=lambda path: (path.rpartition("/")[2], path), reverse=True)
        page = requested_page(call, len(paths), _ARCHIVES_PER_PAGE)
        sought = [word.term for word in query.words] if query else []
        rows = await asyncio.to_thread(self._preview, page.of(paths), hits, sought)
        return {
            "archives": await self._with_room_names(rows),
            "page": asdict(page),
            "words": tokenizer.words(call.request.query.get("q", "")),
        }

    async def archive(self, call: ApiRequest) -> Json:
        """Return a page of an archive's messages: the first, or the one with the position `at`."""
        query = call.request.query
        try:
            archive = await asyncio.to_thread(self._vault.read, query.get("path", ""))
        except Unreadable as error:
            raise ApiError(404, "not_found", str(error)) from None
        search = requested_search(call, self._app.clock)
        sought = {word.term for word in search.words} if search else set()
        pieces = await asyncio.to_thread(_split, archive, query.get("at"), sought)
        hit = next((index for index, piece in enumerate(pieces) if piece.is_hit), 0)
        page = requested_page(call, len(pieces), _MESSAGES_PER_PAGE, showing=hit)
        return {
            **(await self._with_room_names([_row(archive)]))[0],
            "messages": list(map(asdict, page.of(pieces))),
            "page": asdict(page),
            "words": tokenizer.words(query.get("q", "")),
        }

    def _preview(
        self, paths: Sequence[str], hits: Mapping[str, Message], sought: Sequence[str]
    ) -> list[ArchiveRow]:
        rows = []
        for path in paths:
            # An unreadable file keeps its row, so that the rows agree with the count.
            row = ArchiveRow(path, path.rpartition("/")[2], "", None, "This file cannot be read.")
            with suppress(Unreadable):
                archive = self._vault.tail(path, _PREVIEW_CHARS)
                last_line = archive_format.visible(archive.text).rpartition("\n")[2]
                row = replace(_row(archive), text=last_line)
            if hit := hits.get(path):
                row = replace(
                    row, text=prompt_excerpts.snippet(hit.text, sought), hit_position=hit.position
                )
            rows.append(row)
        return rows

    async def _with_room_names(self, rows: Sequence[ArchiveRow]) -> list[Json]:
        return await self._app.db.read(lambda tx: with_room_names(tx, self._app.bot, rows))


def _row(archive: StoredArchive) -> ArchiveRow:
    title = archive.fields.get("title") or archive.path.rpartition("/")[2]
    return ArchiveRow(archive.path, title, archive.fields.get("started", "")[:10], archive.room)


def _split(archive: StoredArchive, hit_position: str | None, sought: set[str]) -> list[Piece]:
    """Split an archive into pieces for display.

    In the message at `hit_position`, mark the piece that has the most of the `sought` terms.
    """
    pieces = []
    for position, block in enumerate(archive_format.parse(archive.text)):
        parts = _pieces_of(block, position)
        if str(position) == hit_position:
            matches = [len(sought.intersection(tokenizer.text_terms(part.text))) for part in parts]
            best = matches.index(max(matches))
            parts[best] = replace(parts[best], is_hit=True)
        pieces += parts
    return pieces


def _pieces_of(block: Block, position: int) -> list[Piece]:
    texts, start = [], 0
    while len(block.text) - start > _PIECE_CHARS:
        limit = start + _PIECE_CHARS
        end = block.text.rfind(" ", limit - _PIECE_CHARS // 10, limit) + 1 or limit
        texts.append(block.text[start:end])
        start = end
    texts.append(block.text[start:])
    return [Piece(position, block.kind, block.speaker, block.sender, block.at, t) for t in texts]
