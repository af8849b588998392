"""Read the links in a turn's question, and provide the `fetch_url` and `web_search` tools.

A question's links are read before the model is called, so they work for a model without tools. The
pages' text is put beside the question in the prompt. It never enters the transcript, where it could
be mistaken for the person's own words. It is stored in its own table, and shown again for the next
few questions.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from yarl import URL

from cornbot.config.settings import Settings
from cornbot.core.executor_types import Tool, ToolCall, ToolResult
from cornbot.core.ids import Json, MessageId, derived_id
from cornbot.core.session_types import Entry
from cornbot.core.token_estimates import entry_tokens, start_within
from cornbot.db import queue
from cornbot.db.queue import ItemKind
from cornbot.feature import Place, PromptPart, ResolvedTurn, TurnContext
from cornbot.feature_set import gather_all
from cornbot.features.web import page_queries
from cornbot.features.web.conversation_links import (
    Address,
    KnownAddresses,
    find_links,
    links_to_read,
    text_typed_in,
)
from cornbot.features.web.errors import HttpStatusError, WebError
from cornbot.features.web.missing_citations import (
    FETCH_URL,
    WEB_SEARCH,
    addresses_in,
    is_web_result,
)
from cornbot.features.web.page_reader import Page, PageReader, as_web_content
from cornbot.features.web.search import MAX_QUERY_CHARS, search
from cornbot.matrix import posting
from cornbot.matrix.render import escape_markdown

_FOLLOW_UP_MESSAGES = 6
_MAX_TOKENS = 20_000
_UNKNOWN_CONTEXT = 4096
_TOOL_PRIORITY = 15
_UNKNOWN_ADDRESS = (
    "Not opened. You may open only an address that a person typed in this conversation, or that a "
    "page or a search gave you, exactly as it was given. Ask the user to send the address."
)
_LINKS_INTRODUCTION = (
    "The user linked to web pages. If the text of one is missing here, it did not fit: say so, "
    "and do not guess what it says."
)


@dataclass(frozen=True, slots=True)
class _Link:
    """A link that is read for a question."""

    url: URL
    question: Entry
    message_id: MessageId
    """The message that contains the link: the question, or the message that it replies to."""


@dataclass(slots=True)
class _Usage:
    """What counts against `limits.web_pages_per_turn`."""

    question_links: frozenset[URL]
    """The links in the question. If one of them failed, the room has been told already."""
    pages: set[URL]
    searches: int = 0


class WebTurn:
    """The prompt parts and the tools of one turn in a room."""

    def __init__(
        self, settings: Settings, reader: PageReader, turn: TurnContext, resolved: ResolvedTurn
    ) -> None:
        assert turn.session.room_id
        self._settings = settings
        self._reader = reader
        self._turn = turn
        self._room = turn.session.room_id
        self._limit = settings.limits.web_pages_per_turn
        # After a crash the inputs are in the history already, and so is the interrupted answer.
        self._inputs = turn.inputs or [e for e in resolved.history if e.role == "user"][-1:]
        current = {entry.id for entry in self._inputs}
        self._history = [entry for entry in resolved.history if entry.id not in current]
        model = resolved.model
        self._context = model.context_tokens - model.output_tokens if model else _UNKNOWN_CONTEXT
        self._pages: dict[URL, Page] = {}
        self._failures: dict[URL, WebError] = {}
        self._page_locks: dict[URL, asyncio.Lock] = {}
        self._usage: _Usage | None = None

    # The links in the question

    async def prompt_parts(self) -> list[PromptPart]:
        """Read the question's links, and post one notice about those that were not fully read."""
        links = await self._question_links()
        if not links:
            return await self._earlier_pages()
        links, skipped = links[: self._limit], len(links) - self._limit
        outcomes = await gather_all(*map(self._read_link, links))
        tokens = self._tokens_per_page(sum(isinstance(each, Page) for each in outcomes))
        texts, problems = [], []
        for link, outcome in zip(links, outcomes, strict=True):
            if isinstance(outcome, str):
                texts.append(f"{link.url} could not be read. {outcome} The user has been told.")
                problems.append(_could_not_read(link.url, outcome))
                continue
            texts.append(_show_page(outcome, 0, tokens))
            if (shown := len(start_within(outcome.text, tokens))) < len(outcome.text):
                problems.append(
                    f"The page at {link.url.host} is long, so the model is given "
                    f"its first {shown:,} characters."
                )
        if skipped > 0:
            texts.append(f"The last {skipped} of the links were not read.")
            problems.append(
                f"I read only the first {self._limit} links (limits.web_pages_per_turn)."
            )
        if problems:
            await self._notify("\n".join(dict.fromkeys(problems)))
        return _beside_question(texts)

    async def _question_links(self) -> list[_Link]:
        links = [link for entry in self._inputs for link in self._links_of(entry)]
        if any(link.question.sender != self._turn.user for link in links):
            # In a group, a turn's inputs include what other people said to each other. Read only
            # the links of people who asked the bot something.
            turn = self._turn
            items = await turn.db.read(
                lambda tx: queue.assigned(tx, turn.session.key, turn.message_id)
            )
            asked = {item.sender for item in items if item.kind is ItemKind.QUESTION} | {turn.user}
            links = [link for link in links if link.question.sender in asked]
        return list({link.url: link for link in links}.values())

    def _links_of(self, question: Entry) -> list[_Link]:
        """Return the links that a person typed in the question, or in the message it replies to."""
        messages = [question]
        if question.quote_event:
            earlier = (*self._history, *self._inputs)
            messages += [entry for entry in earlier if entry.event_id == question.quote_event]
        return [
            _Link(url, question, message.id)
            for message in messages
            for url in links_to_read(text_typed_in(message, self._settings, self._room))
        ]

    async def _read_link(self, link: _Link) -> Page | str:
        """Return the page, or the reason why it could not be read."""
        if stored := await self._stored_page(link):
            return stored
        try:
            address = Address(link.url, is_typed=True)
            page = await self._reader.read(address, self._settings, self._room)
        except WebError as error:
            return str(error)
        assert link.question.sender
        row = page_queries.StoredPage(
            session_key=self._turn.session.key,
            question_id=link.question.id,
            link_message_id=link.message_id,
            url=page.url,
            room_id=self._room,
            user_id=link.question.sender,
            text=page.text,
        )
        await self._turn.db.write(partial(page_queries.add, page=row))
        return page

    async def _stored_page(self, link: _Link) -> Page | None:
        key, url = self._turn.session.key, str(link.url)
        text = await self._turn.db.read(
            lambda tx: page_queries.text_of(tx, key, link.question.id, url)
        )
        return Page(url, text) if text else None

    async def _stored_pages(self, links: Sequence[_Link]) -> list[Page]:
        return [page for link in links[: self._limit] if (page := await self._stored_page(link))]

    async def _recent_pages(self) -> list[Page]:
        """Return the stored pages of the newest question that has any, among the last messages."""
        for entry in reversed(self._history[-_FOLLOW_UP_MESSAGES:]):
            if pages := await self._stored_pages(self._links_of(entry)):
                return pages
        return []

    async def _earlier_pages(self) -> list[PromptPart]:
        pages = await self._recent_pages()
        tokens = self._tokens_per_page(len(pages))
        return _beside_question([_show_page(page, 0, tokens) for page in pages])

    def _tokens_per_page(self, count: int) -> int:
        """Divide a third of the context that is left after the question among `count` pages."""
        free = self._context - sum(map(entry_tokens, self._inputs))
        return max(min(free // 3, _MAX_TOKENS) // max(count, 1), 50)

    # The tools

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
                await self._notify(_could_not_read(url, str(error)))
            return ToolResult(f"The page could not be read. {error}", is_error=True)
        start = str(call.arguments.get("start"))
        offset = int(start) if start.isdecimal() and len(start) < 10 else 0
        # A token is at most about four bytes, and the runtime cuts output that is over its limit.
        tokens = min(self._tokens_per_page(1), self._settings.limits.tool_output_bytes // 5)
        shown = _show_page(page, offset, tokens)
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
            await self._notify(f"I could not use the search service. {error}")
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
            links = (await self._question_links())[: self._limit]
            for page in await self._stored_pages(links) or await self._recent_pages():
                self._add_page(page)
            urls = frozenset(link.url for link in links)
            usage = _Usage(urls, set(urls))
            interrupted = [entry for entry in self._history if entry.id == self._turn.message_id]
            for result in _tool_results(interrupted):
                usage.searches += result["name"] == WEB_SEARCH
                usage.pages.update(addresses_in(result) if result["name"] == FETCH_URL else ())
            # Another call may have finished loading first.
            self._usage = self._usage or usage
        return self._usage

    @cached_property
    def _known(self) -> KnownAddresses:
        known = KnownAddresses()
        for entry in (*self._history, *self._inputs):
            known.add_typed(text_typed_in(entry, self._settings, self._room))
        for result in _tool_results(self._history):
            if result["name"] == FETCH_URL:
                known.add_given(find_links(str(result.get("text"))))
            else:
                known.add_given(addresses_in(result))
        return known

    def _add_page(self, page: Page) -> None:
        self._pages[URL(page.url)] = page
        self._known.add_given([URL(page.url), *find_links(page.text)])

    async def _notify(self, text: str) -> None:
        """Post a notice, but only once for an answer, however often its run is repeated."""
        turn = self._turn
        txn_id = derived_id("web", turn.message_id, text)
        markdown = escape_markdown(text)
        await turn.db.write(lambda tx: posting.notify(tx, turn.session, txn_id, markdown))


def _tool(
    name: str, description: str, parameters: Json, run: Callable[[ToolCall], Awaitable[ToolResult]]
) -> Tool:
    """Return an optional tool whose first parameter is required."""
    schema = {"type": "object", "properties": parameters, "required": list(parameters)[:1]}
    return Tool(name, description, schema, run, essential=False, priority=_TOOL_PRIORITY)


def _tool_results(entries: Sequence[Entry]) -> Iterator[Json]:
    """Yield the payloads of the web tools' successful results in these answers."""
    for entry in entries:
        for record in entry.records:
            if is_web_result(record.event_type, record.payload):
                yield record.payload


def _show_page(page: Page, start: int, tokens: int) -> str:
    text = start_within(page.text[start:], tokens)
    shown = as_web_content(f"URL: {page.url}\n\n{text}")
    if (end := start + len(text)) < len(page.text):
        return f"{shown}\nThe page goes on. To read on, call {FETCH_URL} with start={end}."
    return shown


def _beside_question(texts: Sequence[str]) -> list[PromptPart]:
    introduced = [_LINKS_INTRODUCTION, *texts] if texts else []
    return [PromptPart(text, Place.QUESTION) for text in introduced]


def _could_not_read(url: URL, cause: str) -> str:
    # Only the host: the rest may be private, and the notice outlasts a redaction of the question.
    return f"I could not read the page at {url.host}. {cause}"
