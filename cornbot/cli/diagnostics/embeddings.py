"""Check memory's embedding model by having it embed one text."""

from collections.abc import AsyncIterator

from cornbot.cli.diagnostics.result import CheckResult
from cornbot.config.settings import Settings
from cornbot.features.memory.index_types import EmbeddingError


async def check_embeddings(settings: Settings) -> AsyncIterator[CheckResult]:
    if not (table := settings.memory.embeddings):
        return
    from cornbot.features.memory.embedders import create_embedder

    embedder = create_embedder(table)
    try:
        [vector] = await embedder.embed(["Matrix protocol"])
    except EmbeddingError as error:
        yield CheckResult("FAIL", "embeddings", str(error))
    else:
        yield CheckResult("ok", "embeddings", f"{table.name} gives {len(vector):,} dimensions.")
    finally:
        await embedder.close()
