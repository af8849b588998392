"""Read the links in a turn's question, and put the pages into the prompt.

A question's links are read before the model is called, so they work for a model without tools. The
pages' text is put beside the question in the prompt. It never enters the transcript, where it could
be mistaken for the person's own words. It is stored in its own table, and shown again for the next
few questions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from yarl import URL

from cornbot.config.settings import Settings
from cornbot.core.async_tasks import gather_all
from cornbot.core.ids import MessageId, derived_id
from cornbot.core.session_types import Entry
from cornbot.core.token_estimates import entry_tokens, start_within
from cornbot.db import queue
from cornbot.db.queue import ItemKind
from cornbot.feature import Place, PromptPart, ResolvedTurn, TurnContext
from cornbot.features.web import page_queries
from cornbot.features.web.conversation_links import Address, links_to_read, text_typed_in
from cornbot.features.web.errors import WebError
from cornbot.features.web.page_reader import Page, PageReader, as_web_content
from cornbot.features.web.stored_tool_results import FETCH_URL
from cornbot.matrix import posting
from cornbot.matrix.render import escape_markdown

_FOLLOW_UP_MESSAGES = 6
_MAX_TOKENS = 20_000
_UNKNOWN_CONTEXT = 4096
_LINKS_INTRODUCTION = (
    "The user linked to web pages. If the text of one is missing here, it did not fit: say so, "
    "and do not guess what it says."
)


@dataclass(frozen=True, slots=True)
class Link:
    """A link that is read for a question."""

    url: URL
    question: Entry
    message_id: MessageId
    """The message that contains the link: the question, or the message that it replies to."""


class QuestionLinks:
    """The links of one turn in a room, and the pages that were read for them."""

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
        self.inputs = turn.inputs or [e for e in resolved.history if e.role == "user"][-1:]
        current = {entry.id for entry in self.inputs}
        self.history = [entry for entry in resolved.history if entry.id not in current]
        model = resolved.model
        self._context = model.context_tokens - model.output_tokens if model else _UNKNOWN_CONTEXT

    async def prompt_parts(self) -> list[PromptPart]:
        """Read the question's links, and post one notice about those that were not fully read."""
        links = await self.links()
        if not links:
            return await self._earlier_pages()
        links, skipped = links[: self._limit], len(links) - self._limit
        outcomes = await gather_all(*map(self._read_link, links))
        tokens = self.tokens_per_page(sum(isinstance(each, Page) for each in outcomes))
        texts, problems = [], []
        for link, outcome in zip(links, outcomes, strict=True):
            if isinstance(outcome, str):
                texts.append(f"{link.url} could not be read. {outcome} The user has been told.")
                problems.append(could_not_read(link.url, outcome))
                continue
            texts.append(show_page(outcome, 0, tokens))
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
            await self.notify("\n".join(dict.fromkeys(problems)))
        return _beside_question(texts)

    async def links(self) -> list[Link]:
        """Return the links to read for this turn's questions, each address once."""
        links = [link for entry in self.inputs for link in self._links_of(entry)]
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

    def _links_of(self, question: Entry) -> list[Link]:
        """Return the links that a person typed in the question, or in the message it replies to."""
        messages = [question]
        if question.quote_event:
            earlier = (*self.history, *self.inputs)
            messages += [entry for entry in earlier if entry.event_id == question.quote_event]
        return [
            Link(url, question, message.id)
            for message in messages
            for url in links_to_read(text_typed_in(message, self._settings, self._room))
        ]

    async def pages_in_prompt(self, links: Sequence[Link]) -> list[Page]:
        """Return the stored pages that this turn's prompt shows, given the result of `links`."""
        return await self._stored_pages(links) or await self._recent_pages()

    async def _read_link(self, link: Link) -> Page | str:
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

    async def _stored_page(self, link: Link) -> Page | None:
        key, url = self._turn.session.key, str(link.url)
        text = await self._turn.db.read(
            lambda tx: page_queries.text_of(tx, key, link.question.id, url)
        )
        return Page(url, text) if text else None

    async def _stored_pages(self, links: Sequence[Link]) -> list[Page]:
        return [page for link in links[: self._limit] if (page := await self._stored_page(link))]

    async def _recent_pages(self) -> list[Page]:
        """Return the stored pages of the newest question that has any, among the last messages."""
        for entry in reversed(self.history[-_FOLLOW_UP_MESSAGES:]):
            if pages := await self._stored_pages(self._links_of(entry)):
                return pages
        return []

    async def _earlier_pages(self) -> list[PromptPart]:
        pages = await self._recent_pages()
        tokens = self.tokens_per_page(len(pages))
        return _beside_question([show_page(page, 0, tokens) for page in pages])

    def tokens_per_page(self, count: int) -> int:
        """Divide a third of the context that is left after the question among `count` pages."""
        free = self._context - sum(map(entry_tokens, self.inputs))
        return max(min(free // 3, _MAX_TOKENS) // max(count, 1), 50)

    async def notify(self, text: str) -> None:
        """Post a notice, but only once for an answer, however often its run is repeated."""
        turn = self._turn
        txn_id = derived_id("web", turn.message_id, text)
        markdown = escape_markdown(text)
        await turn.db.write(lambda tx: posting.notify(tx, turn.session, txn_id, markdown))


def show_page(page: Page, start: int, tokens: int) -> str:
    text = start_within(page.text[start:], tokens)
    shown = as_web_content(f"URL: {page.url}\n\n{text}")
    if (end := start + len(text)) < len(page.text):
        return f"{shown}\nThe page goes on. To read on, call {FETCH_URL} with start={end}."
    return shown


def _beside_question(texts: Sequence[str]) -> list[PromptPart]:
    introduced = [_LINKS_INTRODUCTION, *texts] if texts else []
    return [PromptPart(text, Place.QUESTION) for text in introduced]


def could_not_read(url: URL, cause: str) -> str:
    # Only the host: the rest may be private, and the notice outlasts a redaction of the question.
    return f"I could not read the page at {url.host}. {cause}"
