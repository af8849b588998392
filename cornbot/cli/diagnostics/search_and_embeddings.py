"""Check the web search and the embedding model by sending each one test request."""

from collections.abc import AsyncIterator

from cornbot.cli.diagnostics.result import CheckResult
from cornbot.config.settings import EmbeddingSettings, LimitSettings, Settings, WebSearchSettings
from cornbot.features.memory.index_types import EmbeddingError
from cornbot.features.web.errors import WebError

_QUERY = "Matrix protocol"


async def check_services(settings: Settings) -> AsyncIterator[CheckResult]:
    if settings.web and settings.web.search:
        yield await try_web_search(settings.web.search, settings.limits)
    if settings.memory.embeddings:
        yield await _try_embeddings(settings.memory.embeddings)


async def try_web_search(settings: WebSearchSettings, limits: LimitSettings) -> CheckResult:
    from cornbot.features.web.search import search

    try:
        results = await search(settings, limits, _QUERY)
    except WebError as error:
        text = str(error).replace("An operator should", "You should")
        if "operator" not in str(error):
            text += " Check that it is running, and that web.search.base_url is right."
        return CheckResult("FAIL", "web search", f"The search failed. {text}")
    if not results:
        fix = "Check which engines it has turned on."
        return CheckResult("warn", "web search", f'It found nothing for "{_QUERY}". {fix}')
    return CheckResult("ok", "web search", f"{settings.provider} answered with results.")


async def _try_embeddings(settings: EmbeddingSettings) -> CheckResult:
    from cornbot.features.memory.embedders import create_embedder

    embedder = create_embedder(settings)
    try:
        [vector] = await embedder.embed([_QUERY])
    except EmbeddingError as error:
        return CheckResult("FAIL", "embeddings", str(error))
    finally:
        await embedder.close()
    return CheckResult("ok", "embeddings", f"{settings.name} gives {len(vector):,} dimensions.")
