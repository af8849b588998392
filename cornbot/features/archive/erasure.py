"""Removing a redacted message's words from the vault and from all that was made of it."""

import logging
from collections.abc import Sequence

from cornbot.core.clock import Clock, backoff
from cornbot.core.errors import StorageError
from cornbot.core.ids import EventId
from cornbot.db import erasures
from cornbot.db.database import Database, Tx
from cornbot.features.archive import fold_queries, rehydration_queries, state_queries
from cornbot.features.archive.search_index import SearchIndex

log = logging.getLogger(__name__)


def redacted(tx: Tx, ids: Sequence[str]) -> None:
    """No model is given the words of these messages once this commits. The files follow."""
    for event in map(EventId, ids):
        erasures.add(tx, [event])
        rehydration_queries.withhold_quoting(tx, event)
        for segment in fold_queries.refile(tx, event):
            state_queries.drop(tx, segment, "m.room.name")


async def erase_for_ever(db: Database, index: SearchIndex, clock: Clock) -> None:
    with db.signals.listen(erasures.TOPIC) as asked:
        delays = backoff(1, 600)
        while True:
            asked.clear()
            if not (events := await db.write(erasures.take)):
                await asked.wait()
                continue
            try:
                await _erase(db, index, events)
                delays = backoff(1, 600)
            except StorageError as error:
                log.error("A redacted message is not yet removed from the vault. %s", error)
                # A further redaction does not wait, since most of its work needs no vault.
                await clock.wait(asked, next(delays))


async def _erase(db: Database, index: SearchIndex, events: list[EventId]) -> None:
    if index.is_needed:
        paths = await index.holding(events)

        def forget(tx: Tx) -> None:
            for path in paths:
                erasures.erase_recall_results(tx, path)
                fold_queries.drop_summaries(tx)

        # Before, since afterwards a crash would leave no trace of which archives held the words.
        await db.write(forget)
        try:
            await index.erase(events)
        except StorageError:
            await db.scrub()
            raise
        await db.write(forget)
        await db.scrub()
    await db.write(lambda tx: erasures.mark_done(tx, events))
