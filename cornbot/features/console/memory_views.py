"""The console's memory pages: search memory, show what an answer recalled, forget a message."""

import logging
from collections.abc import Collection
from dataclasses import asdict, dataclass

from pydantic import BaseModel

from cornbot.app_context import AppContext
from cornbot.core.clock import Clock
from cornbot.core.errors import Refused
from cornbot.core.ids import Json, MessageId, RoomId, SessionKey, UserId
from cornbot.db import transcript
from cornbot.db.interface import Tx
from cornbot.features.console import queries
from cornbot.features.console.pagination import requested_page
from cornbot.features.console.queries import with_room_names
from cornbot.features.memory import exclusions, prompt_excerpts, tokenizer
from cornbot.features.memory.index_types import Passage
from cornbot.features.memory.question_parsing import Query, parse_question
from cornbot.features.memory.search import Search
from cornbot.features.memory.turn_recall import checked_search, today
from cornbot.route_types import ApiError, ApiRequest

log = logging.getLogger(__name__)

_ROWS_PER_PAGE = 25
_SNIPPET_CHARS = 400
_LONGEST_QUESTION = 2000


@dataclass(frozen=True, slots=True)
class RememberedMessage:
    id: str
    room_id: RoomId
    source: str
    """An archive's path, or a session's key."""
    is_archive: bool
    position: int
    kind: str
    name: str
    sender: UserId | None
    at: float
    text: str
    shared_words: list[str]
    """The message's words that also occur in the search or the question, in any inflection."""
    times_given: int


class Forget(BaseModel):
    id: str


class MemoryViews:
    def __init__(self, app: AppContext, search: Search) -> None:
        self._app = app
        self._search = search

    async def search(self, call: ApiRequest) -> Json:
        """List the messages that match `q`, or without it the answers that were given memory.

        With `message`, list only the answers that were given that message.
        """
        query = requested_search(call, self._app.clock)
        if query is None:
            return await self._app.db.read(lambda tx: self._answers(tx, call))
        best: dict[str, Passage] = {}
        for hit in await self._search.everywhere(query):
            best.setdefault(hit.passage.message.id, hit.passage)
        page = requested_page(call, len(best), _ROWS_PER_PAGE)
        shown = page.of(list(best.values()))
        messages = await self._app.db.read(lambda tx: self._describe(tx, shown, query))
        return {"messages": messages, "page": asdict(page)}

    async def given(self, call: ApiRequest) -> Json:
        """List the old messages that an answer was given, with what led to each."""
        key = SessionKey(call.request.query.get("session", ""))
        answer = MessageId(call.request.query.get("answer", ""))
        rows = await self._app.db.read(lambda tx: queries.given_to(tx, key, answer))
        ids = list(dict.fromkeys(row.message_id for row in rows))
        passages = await self._search.look_up(None, ids) if ids else []

        def read(tx: Tx) -> Json:
            question = queries.question_in_room(tx, key, answer) or ""
            query = parse_question(question, today(self._app.clock))
            found = {each["id"]: each for each in self._describe(tx, passages, query)}
            stored = transcript.find(tx, key, answer)
            return {
                "session": key,
                "question": question[:_LONGEST_QUESTION],
                "answer": stored and stored.text[:_SNIPPET_CHARS],
                "messages": [
                    {**found[row.message_id], "rank": row.place + 1, "by_tool": row.by_tool}
                    for row in rows
                    if row.message_id in found
                ],
                "no_longer_remembered": len(ids) - len(found),
            }

        return await self._app.db.read(read)

    async def forget(self, call: ApiRequest) -> Json:
        """Take one message out of memory, as `!forget this` does for a conversation."""
        message = (await call.body(Forget)).id
        passages = await self._search.look_up(None, [message])
        if not passages:
            raise ApiError(404, "not_found", "That message is not in memory, or no longer.")
        room = passages[0].source.room
        await self._app.db.write(lambda tx: exclusions.forget(tx, room, [message]))
        log.info("The console erased the message %r from memory", message)
        return {"id": message}

    def _answers(self, tx: Tx, call: ApiRequest) -> Json:
        message = call.request.query.get("message")
        page = requested_page(call, queries.count_answers_given_memory(tx, message), _ROWS_PER_PAGE)
        rows = queries.answers_given_memory(tx, page, message)
        return {"answers": with_room_names(tx, self._app.bot, rows), "page": asdict(page)}

    def _describe(self, tx: Tx, passages: Collection[Passage], query: Query) -> list[Json]:
        sought = {word.term for word in query.words}
        rows = [
            RememberedMessage(
                id=passage.message.id,
                room_id=passage.source.room,
                source=passage.source.name,
                is_archive=passage.source.is_archive,
                position=passage.message.position,
                kind="assistant" if passage.message.is_bot else "user",
                name=passage.message.speaker,
                sender=passage.message.sender,
                at=passage.message.at,
                text=prompt_excerpts.snippet(passage.message.text, sought, _SNIPPET_CHARS),
                shared_words=_shared_words(passage.message.text, sought),
                times_given=queries.count_answers_given_memory(tx, passage.message.id),
            )
            for passage in passages
        ]
        return with_room_names(tx, self._app.bot, rows)


def requested_search(call: ApiRequest, clock: Clock) -> Query | None:
    """Parse the parameter `q`. Return None if it has no words."""
    text = call.request.query.get("q", "")
    try:
        return checked_search(text, clock) if tokenizer.words(text) else None
    except Refused as error:
        raise ApiError(400, "invalid_request", str(error), field="q") from None


def _shared_words(text: str, sought: set[str]) -> list[str]:
    shared = []
    for word in tokenizer.words(text):
        if tokenizer.is_unspaced(word):
            shared += [term for term in tokenizer.text_terms(word) if term in sought]
        elif tokenizer.stem(word) in sought:
            shared.append(word)
    return list(dict.fromkeys(shared))
