"""Embed the index's passages in the background, and each question when it is asked.

A failure here never fails a turn. After a failure, searches use only keywords until the embedder
responds again.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from cornbot.config.live_settings import LiveSettings
from cornbot.config.settings import EmbeddingSettings
from cornbot.core.clock import Clock
from cornbot.core.errors import StorageError
from cornbot.core.ids import RoomId
from cornbot.core.retry import retry_delay
from cornbot.db.interface import Database
from cornbot.features.memory.index_change_queue import CHANGED
from cornbot.features.memory.index_database import Filter, IndexFile
from cornbot.features.memory.index_thread import IndexThread
from cornbot.features.memory.index_types import NO_ROOM, EmbeddingError, Passage
from cornbot.features.memory.indexer import INDEXED
from cornbot.features.memory.on_off_modes import Modes, all_modes
from cornbot.features.memory.ranking import Meaning
from cornbot.features.memory.scope_types import ALWAYS
from cornbot.features.memory.visibility import automatic_scope
from cornbot.sessions.model_privacy import may_embed

if TYPE_CHECKING:
    from cornbot.features.memory.embedders import Embedder
    from cornbot.features.memory.vector_search import Vector

log = logging.getLogger(__name__)

MeaningFactory = Callable[[IndexFile], Meaning | None]

_BATCH = 32
_QUESTION_S = 0.5
_PAUSE_S = 10
_REPORT_EVERY_S = 1.0
# Sentences on unrelated subjects. A question's similarity to their mean vector is the baseline that
# counts as "unrelated", which differs from model to model.
_UNRELATED = (
    "The bridge was repainted in 1987.",
    "Copper conducts heat well.",
    "Rule 12 applies to goalkeepers.",
    "The glacier retreats four metres a year.",
    "A sonnet has fourteen lines.",
    "The tariff on timber was lifted.",
)


class Embeddings:
    def __init__(
        self, settings: LiveSettings, db: Database, clock: Clock, index: IndexThread
    ) -> None:
        self._settings = settings
        self._db = db
        self._clock = clock
        self._index = index
        self._embedder: Embedder | None = None
        self._configured: EmbeddingSettings | None = None
        self._reference: Vector | None = None
        """The mean vector of `_UNRELATED`. None until the embedder answers, or after it fails."""
        self._was_tried = asyncio.Event()
        self._paused_until = 0.0
        self._lock = asyncio.Lock()

    async def close(self) -> None:
        if self._embedder:
            await self._embedder.close()
        self._embedder = self._configured = self._reference = None
        self._was_tried.clear()

    async def run(self) -> None:
        """Embed new passages as the index gains them, for ever."""
        failures = 0
        with self._db.signals.listen(INDEXED, CHANGED) as indexed:
            while True:
                indexed.clear()
                try:
                    await self.update()
                except (EmbeddingError, StorageError) as error:
                    log.warning("Memory is searched by words alone for now. %s", error)
                    self._reference = None
                    failures += 1
                    await self._clock.sleep(retry_delay(failures, 1, 60))
                    continue
                failures = 0
                await indexed.wait()

    async def update(self, progress: Callable[[int], None] | None = None) -> None:
        """Embed every passage that may be embedded. `progress` is told how many are left."""
        if not self._settings.current.memory.embeddings or not (await self._modes()).in_use:
            return await self.close()
        try:
            async with self._lock:
                await self._prepare()
        finally:
            self._was_tried.set()
        while not await self._index.read(lambda file: self._index.signs(file).load_more()):
            pass
        after, reported_at = 0, -_REPORT_EVERY_S
        while self._configured == self._settings.current.memory.embeddings:
            modes = await self._modes()
            if progress and self._clock.monotonic() - reported_at >= _REPORT_EVERY_S:
                progress(await self._index.read(partial(self._count_left, modes)))
                reported_at = self._clock.monotonic()
            async with self._lock:
                if not (batch := await self._index.read(partial(self._next_batch, modes, after))):
                    break
                await self._embed_passages(batch)
            after = max(passage.key for passage in batch)
        return None

    async def meaning_of(self, question: str, room: RoomId) -> MeaningFactory | None:
        """Embed a question that was asked in `room`, if that is allowed and possible just now."""
        settings = self._settings.current
        if not may_embed(settings, room) or self._clock.monotonic() < self._paused_until:
            return None
        try:
            async with asyncio.timeout(_QUESTION_S):
                await self._was_tried.wait()
                reference = self._reference
                if reference is None or self._configured != settings.memory.embeddings:
                    return None
                [vector] = await self._embed([question])
        except (EmbeddingError, TimeoutError) as error:
            cause = str(error) or f"The embedder took over {_QUESTION_S} s."
            log.warning("This search is by words alone. %s", cause)
            self._paused_until = self._clock.monotonic() + _PAUSE_S
            return None
        from cornbot.features.memory.vector_search import VectorSearch

        identity = self._identity(reference)
        return lambda file: (
            VectorSearch(file, self._index.signs(file), vector, reference)
            if file.setting("embedder") == identity
            else None
        )

    async def _modes(self) -> Modes:
        return await self._db.read(partial(all_modes, settings=self._settings.current))

    async def _prepare(self) -> None:
        """Try the embedder, and drop the stored vectors if another model made them."""
        configured = self._settings.current.memory.embeddings
        assert configured
        if configured != self._configured:
            await self.close()
            self._embedder = await asyncio.to_thread(_create_embedder, configured)
            self._configured = configured
        assert self._embedder
        if (reference := self._reference) is None:
            reference = (await self._embedder.embed(_UNRELATED)).mean(axis=0)
        identity = self._identity(reference)

        def adopt(file: IndexFile) -> None:
            file.drop_vectors()
            file.set_setting("embedder", identity)
            self._index.drop_signs()

        if await self._index.read(lambda file: file.setting("embedder")) != identity:
            await self._index.write(adopt)
        self._reference = reference

    def _identity(self, reference: "Vector") -> str:
        assert self._configured
        return f"{self._configured.provider} {self._configured.name} {len(reference)}"

    def _allowed(self, file: IndexFile, modes: Modes) -> Filter:
        settings = self._settings.current
        rooms = (room for room in file.rooms() - {NO_ROOM} if may_embed(settings, room))
        return file.filter(automatic_scope(dict.fromkeys(rooms, ALWAYS), modes))

    def _count_left(self, modes: Modes, file: IndexFile) -> int:
        return file.count_unembedded(self._allowed(file, modes))

    def _next_batch(self, modes: Modes, after: int, file: IndexFile) -> list[Passage]:
        return file.unembedded(self._allowed(file, modes), after, _BATCH)

    async def _embed(self, texts: Sequence[str]) -> "Vector":
        embedder, reference = self._embedder, self._reference
        if embedder is None or reference is None:
            raise EmbeddingError("The embedder is being tried again.")
        vectors = await embedder.embed([text.encode(errors="replace").decode() for text in texts])
        if vectors.shape[1] != len(reference):
            # The vector size changed. The job checks again, and then embeds everything anew.
            self._reference = None
            self._db.signals.fire(INDEXED)
            raise EmbeddingError(
                f"The embedder returned {vectors.shape[1]} dimensions, not {len(reference)}."
            )
        return vectors

    async def _embed_passages(self, batch: Sequence[Passage]) -> None:
        from cornbot.features.memory.vector_search import to_bytes

        if (reference := self._reference) is None:
            raise EmbeddingError("The embedder is being tried again.")
        try:
            vectors = await self._embed([f"{p.message.speaker}: {p.message.text}" for p in batch])
        except EmbeddingError as error:
            if not error.is_refusal:
                raise
            # One text that the server cannot take must not hold up all the others.
            if len(batch) == 1:
                await self._embed(_UNRELATED[:1])
                log.warning("A message is searched by words alone. %s", error)
                vectors = reference[None] * 0
            else:
                await self._embed_passages(batch[: len(batch) // 2])
                await self._embed_passages(batch[len(batch) // 2 :])
                return
        identity = self._identity(reference)

        def store(file: IndexFile) -> None:
            if file.setting("embedder") == identity:
                for passage, vector in zip(batch, vectors, strict=True):
                    file.set_vector(passage, to_bytes(vector))

        await self._index.write(store)
        await self._index.read(lambda file: self._index.signs(file).load_more())


def _create_embedder(settings: EmbeddingSettings) -> "Embedder":
    # In a thread, since importing numpy would hold up the event loop.
    from cornbot.features.memory.embedders import create_embedder

    return create_embedder(settings)
