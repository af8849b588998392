"""Check the web search service by sending it one query."""

from collections.abc import AsyncIterator

from cornbot.cli.diagnostics.result import CheckResult
from cornbot.config.settings import LimitSettings, Settings, WebSearchSettings
from cornbot.features.web.errors import WebError

_QUERY = "Matrix protocol"


async def check_web_search(settings: Settings) -> AsyncIterator[CheckResult]:
    if settings.web and settings.web.search:
        yield await try_web_search(settings.web.search, settings.limits)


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
