"""The tools `fetch_url` and `web_search`."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property

from pydantic import NonNegativeInt, TypeAdapter, ValidationError
from yarl import URL

from cornbot.config.settings import Settings
from cornbot.core.executor_types import Tool, ToolCall, ToolResult
from cornbot.core.ids import Json
from cornbot.feature import ResolvedTurn, TurnContext
from cornbot.features.web.conversation_links import (
    Address,
    KnownAddresses,
    find_links,
    text_typed_in,
)
from cornbot.features.web.errors import HttpStatusError, WebError
from cornbot.features.web.page_reader import Page, PageReader, as_web_content
from cornbot.features.web.question_links import QuestionLinks, could_not_read, show_page
from cornbot.features.web.search import MAX_QUERY_CHARS, search
from cornbot.features.web.stored_tool_results import (
    FETCH_URL,
    WEB_SEARCH,
    addresses_in,
    web_results,
)

_OFFSET = TypeAdapter(NonNegativeInt)
_TOOL_PRIORITY = 15
_UNKNOWN_ADDRESS = (
    "Not opened. You may open only an address that a person typed in this conversation, or that a "
    "page or a search gave you, exactly as it was given. Ask the user to send the address."
)


@dataclass(slots=True)
class _Usage:
    """What counts against `limits.web_pages_per_turn`."""

    question_links: frozenset[URL]
    """The links in the question. If one of them failed, the room has been told already."""
    pages: set[URL]
    searches: int = 0


class WebTools:
    """The web tools of one turn in a room."""

    def __init__(
        self, settings: Settings, reader: PageReader, turn: TurnContext, resolved: ResolvedTurn
    ) -> None:
        assert turn.session.room_id
        self._settings = settings
        self._reader = reader
        self._turn = turn
        self._room = turn.session.room_id
        self._limit = settings.limits.web_pages_per_turn
        self._links = QuestionLinks(settings, reader, turn, resolved)
        self._pages: dict[URL, Page] = {}
        self._failures: dict[URL, WebError] = {}
        self._page_locks: dict[URL, asyncio.Lock] = {}
        self._usage: _Usage | None = None

    def tools(self) -> list[Tool]:
        start = {"type": "integer", "description": "Where to continue in a long page."}
        tools = [
            _tool(
                FETCH_URL,
                "Read a web page or a PDF. The address must come from a user, a page or a search.",
                {"url": {"type": "string"}, "start": start},
                self._fetch_url,
            )
        ]
        if self._settings.web and self._settings.web.search:
            description = "Search the web. Put nothing private in the query."
            parameters = {"query": {"type": "string"}}
            tools.append(_tool(WEB_SEARCH, description, parameters, self._web_search))
        return tools

    async def _fetch_url(self, call: ToolCall) -> ToolResult:
        try:
            offset = _OFFSET.validate_python(call.arguments.get("start") or 0)
        except ValidationError:
            return ToolResult("`start` must be a whole number, or be left out.", is_error=True)
        usage = await self._load_usage()
        address = self._known.find(str(call.arguments.get("url")))
        if address is None:
            return ToolResult(_UNKNOWN_ADDRESS, is_error=True)
        url = address.url
        if url not in self._pages and len(usage.pages | {url}) > self._limit:
            return self._over_the_limit("pages")
        usage.pages.add(url)
        try:
            page = await self._open_once(address)
        except WebError as error:
            # Many sites turn bots away, and the model then just tries its next search result.
            is_routine = isinstance(error, HttpStatusError) and not address.is_typed
            if not is_routine and url not in usage.question_links:
                await self._links.notify(could_not_read(url, str(error)))
            return ToolResult(f"The page could not be read. {error}", is_error=True)
        # A token is at most about four bytes, and the runtime cuts output that is over its limit.
        tokens = min(self._links.tokens_per_page(1), self._settings.limits.tool_output_bytes // 5)
        shown = show_page(page, offset, tokens)
        # `_add_page` records only a page's first links, so also allow those in the part shown here.
        self._known.add_given(find_links(shown))
        return ToolResult(shown)

    async def _open_once(self, address: Address) -> Page:
        """Request a page at most once, although the model's calls may repeat and overlap."""
        url = address.url
        async with self._page_locks.setdefault(url, asyncio.Lock()):
            if url in self._failures:
                raise self._failures[url]
            if url not in self._pages:
                try:
                    self._add_page(await self._reader.read(address, self._settings, self._room))
                except WebError as error:
                    self._failures[url] = error
                    raise
        return self._pages[url]

    async def _web_search(self, call: ToolCall) -> ToolResult:
        assert self._settings.web and self._settings.web.search
        usage, query = await self._load_usage(), call.arguments.get("query")
        if not isinstance(query, str) or not 0 < len(query.strip()) <= MAX_QUERY_CHARS:
            return ToolResult(f"Give a query of 1 to {MAX_QUERY_CHARS} characters.", is_error=True)
        if usage.searches >= self._limit:
            return self._over_the_limit("searches")
        usage.searches += 1
        try:
            results = await search(self._settings.web.search, self._settings.limits, query.strip())
        except WebError as error:
            await self._links.notify(f"I could not use the search service. {error}")
            return ToolResult(f"The search service failed. {error}", is_error=True)
        self._known.add_given(result.url for result in results)
        # The result does not repeat the query. Otherwise the model could put an address in the
        # query, and would then be allowed to open it.
        listed = [f"URL: {r.url}\nTitle: {r.title}\nText: {r.snippet}" for r in results]
        return ToolResult(as_web_content("\n\n".join(listed)) if listed else "Nothing was found.")

    def _over_the_limit(self, what: str) -> ToolResult:
        text = f"This turn has used its {self._limit} {what} (limits.web_pages_per_turn)."
        return ToolResult(f"{text} Answer with what you have, and say so.", is_error=True)

    async def _load_usage(self) -> _Usage:
        """Count the question's links, and the calls that this answer made before a crash."""
        if self._usage is None:
            links = (await self._links.links())[: self._limit]
            for page in await self._links.pages_in_prompt(links):
                self._add_page(page)
            urls = frozenset(link.url for link in links)
            usage = _Usage(urls, set(urls))
            interrupted = [
                entry for entry in self._links.history if entry.id == self._turn.message_id
            ]
            for result in web_results(interrupted):
                usage.searches += result["name"] == WEB_SEARCH
                usage.pages.update(addresses_in(result) if result["name"] == FETCH_URL else ())
            # Another call may have finished loading first.
            self._usage = self._usage or usage
        return self._usage

    @cached_property
    def _known(self) -> KnownAddresses:
        known = KnownAddresses()
        for entry in (*self._links.history, *self._links.inputs):
            known.add_typed(text_typed_in(entry, self._settings, self._room))
        for result in web_results(self._links.history):
            if result["name"] == FETCH_URL:
                known.add_given(find_links(str(result.get("text"))))
            else:
                known.add_given(addresses_in(result))
        return known

    def _add_page(self, page: Page) -> None:
        self._pages[URL(page.url)] = page
        self._known.add_given([URL(page.url), *find_links(page.text)])


def _tool(
    name: str, description: str, parameters: Json, run: Callable[[ToolCall], Awaitable[ToolResult]]
) -> Tool:
    """Return an optional tool whose first parameter is required."""
    schema = {"type": "object", "properties": parameters, "required": list(parameters)[:1]}
    return Tool(name, description, schema, run, essential=False, priority=_TOOL_PRIORITY)
