"""Search the web through SearXNG or Brave."""

import html
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from yarl import URL

from cornbot.config.settings import LimitSettings, WebSearchSettings
from cornbot.core.ids import Json
from cornbot.core.json_access import list_at, objects, text_at
from cornbot.features.web.conversation_links import parse_url
from cornbot.features.web.download import download_from_service
from cornbot.features.web.errors import HttpStatusError, WebError

MAX_QUERY_CHARS = 400
_BRAVE_URL = "https://api.search.brave.com"
_MAX_RESULTS = 8
_MAX_SNIPPET_CHARS = 400
_HIGHLIGHT = re.compile(r"</?strong>")
_RATE_LIMITED = "It allows no more searches just now."
_WRONG_KEY = "It refused the key. An operator should check web.search.api_key."
_BRAVE_ERRORS = {401: _WRONG_KEY, 403: _WRONG_KEY, 422: _WRONG_KEY, 429: _RATE_LIMITED}
_SEARXNG_ERRORS = {
    403: "An operator should add json to search.formats in SearXNG's settings.yml.",
    429: f"{_RATE_LIMITED} An operator can turn off server.limiter in SearXNG's settings.yml.",
}


@dataclass(frozen=True, slots=True)
class SearchResult:
    url: URL
    title: str
    snippet: str


async def search(
    settings: WebSearchSettings, limits: LimitSettings, query: str
) -> list[SearchResult]:
    """Return the best results, of which there may be none. Raises WebError."""
    if settings.provider == "brave":
        return await _search_brave(settings, limits, query)
    return await _search_searxng(settings, limits, query)


async def _search_searxng(
    settings: WebSearchSettings, limits: LimitSettings, query: str
) -> list[SearchResult]:
    assert settings.base_url
    url = URL(settings.base_url.removesuffix("/search")) / "search"
    answer = await _request(url.with_query(q=query, format="json"), {}, limits, _SEARXNG_ERRORS)
    if "results" not in answer:
        raise WebError("Its answer is not SearXNG's. An operator should check web.search.base_url.")
    results = _parse_results(list_at(answer, "results"), "content")
    if not results and list_at(answer, "unresponsive_engines"):
        raise WebError("The search engines behind SearXNG did not answer.")
    return results


async def _search_brave(
    settings: WebSearchSettings, limits: LimitSettings, query: str
) -> list[SearchResult]:
    assert settings.api_key
    base = re.sub(r"/res/v1(/web/search)?$", "", settings.base_url or _BRAVE_URL)
    url = (URL(base) / "res/v1/web/search").with_query(q=query, count=_MAX_RESULTS)
    headers = {"X-Subscription-Token": settings.api_key.get_secret_value()}
    answer = await _request(url, headers, limits, _BRAVE_ERRORS)
    return _parse_results(list_at(answer, "web", "results"), "description")


async def _request(
    url: URL, headers: Mapping[str, str], limits: LimitSettings, advice: Mapping[int, str]
) -> Json:
    try:
        body = await download_from_service(url, {"Accept": "application/json", **headers}, limits)
        answer = json.loads(body)
    except HttpStatusError as error:
        raise WebError(f"{error} {advice.get(error.status, '')}".strip()) from None
    except (ValueError, RecursionError):
        answer = None
    if not isinstance(answer, dict):
        raise WebError("Its answer is not JSON. An operator should check web.search.base_url.")
    return answer


def _parse_results(raw: object, snippet_key: str) -> list[SearchResult]:
    return [
        SearchResult(url, _plain(text_at(each, "title")), _plain(text_at(each, snippet_key)))
        for each in objects(raw)
        if (url := parse_url(text_at(each, "url")))
    ][:_MAX_RESULTS]


def _plain(text: str) -> str:
    """Return one line, without the HTML with which Brave marks the words that match."""
    words = html.unescape(_HIGHLIGHT.sub("", text[: 4 * _MAX_SNIPPET_CHARS])).split()
    return "".join(filter(str.isprintable, " ".join(words)))[:_MAX_SNIPPET_CHARS]
