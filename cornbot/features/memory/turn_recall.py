"""Add relevant old messages to each turn's prompt, and provide the `recall` tool."""

import logging
from collections.abc import Sequence
from datetime import UTC, date, datetime
from functools import partial

from cornbot.config.live_settings import LiveSettings
from cornbot.core.clock import Clock
from cornbot.core.errors import CornbotError, Refused
from cornbot.core.executor_types import Tool, ToolCall, ToolResult
from cornbot.core.session_types import Entry
from cornbot.core.token_estimates import calibration, entry_tokens, text_tokens
from cornbot.db import sessions
from cornbot.db.interface import Database
from cornbot.feature import Place, PromptPart, ResolvedTurn, TurnContext
from cornbot.features.memory import answer_provenance, prompt_excerpts
from cornbot.features.memory.index_types import Passage
from cornbot.features.memory.question_parsing import Query, parse_question, parse_search
from cornbot.features.memory.search import Search
from cornbot.sessions.model_privacy import models_allow

log = logging.getLogger(__name__)

CONTEXT_SHARE = 0.2
# The context size that is assumed when the model's server does not give one.
_ASSUMED_CONTEXT = 4096
# The share of a model's input that is certain to be left for the history, after tools and
# instructions.
_HISTORY_SHARE = 0.6
_TOOL_CHARS = 4000
_LONGEST_SEARCH, _MOST_WORDS = 500, 32
_DESCRIPTION = (
    "Search earlier conversations. Give a few keywords or a short question. Returns dated messages."
)
_PARAMETERS = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}


def today(clock: Clock) -> date:
    return datetime.fromtimestamp(clock.now(), UTC).date()


def checked_search(text: str, clock: Clock) -> Query:
    """Parse what someone asked to search for. Raises Refused if it is too long."""
    if len(text) > _LONGEST_SEARCH or len(text.split()) > _MOST_WORDS:
        raise Refused(
            f"A search takes at most {_MOST_WORDS} words and {_LONGEST_SEARCH} characters."
        )
    return parse_search(text, today(clock))


class TurnRecall:
    def __init__(self, settings: LiveSettings, db: Database, clock: Clock, search: Search) -> None:
        self._settings = settings
        self._db = db
        self._clock = clock
        self._search = search

    async def old_messages(self, turn: TurnContext, resolved: ResolvedTurn) -> list[PromptPart]:
        """Return the old messages that are relevant to the newest question, as a prompt part."""
        settings, room = self._settings.current, turn.session.room_id
        assert room
        new = {entry.id for entry in turn.inputs}
        earlier = [e for e in resolved.history if e.id not in new and e.id != turn.message_id]
        entries = [*earlier, *turn.inputs]
        input_tokens, memory_tokens = _token_limits(resolved)
        asked = sum(map(entry_tokens, turn.inputs))
        memory_tokens = min(memory_tokens, (input_tokens - asked) / 2)
        in_prompt = _newest(entries, max(input_tokens * _HISTORY_SHARE - memory_tokens, asked))
        results = await self._search.for_turn(
            room,
            _query(entries, len(turn.inputs), today(self._clock)),
            partial(models_allow, settings, resolved.model_labels),
            {*new, *(entry.id for entry in in_prompt)},
        )
        ranked = [hit.passage for hit in results.hits]
        if any(passage.source.is_archive for passage in ranked):
            # Read the session again, because a folded thread may have been given the end of its
            # archive during this turn. Those messages must not be repeated.
            excerpt = await self._db.read(
                lambda tx: sessions.get(tx, turn.session.key).archive_excerpt
            )
            ranked = [p for p in ranked if not excerpt or p.message.text not in excerpt]
        budget = prompt_excerpts.Budget(settings.memory.chars, memory_tokens)
        chosen = prompt_excerpts.choose(ranked, budget, results.whole)
        await self._record(turn, chosen, by_tool=False)
        return (
            [PromptPart(prompt_excerpts.render(chosen), Place.QUESTION, CONTEXT_SHARE)]
            if chosen
            else []
        )

    def recall_tool(self, turn: TurnContext) -> Tool:
        async def run(call: ToolCall) -> ToolResult:
            query = call.arguments.get("query")
            if not isinstance(query, str):
                return ToolResult("Give the words to search for as `query`.", is_error=True)
            try:
                return ToolResult(await self._recall(turn, checked_search(query, self._clock)))
            except CornbotError as error:
                return ToolResult(str(error), is_error=True)

        return Tool("recall", _DESCRIPTION, _PARAMETERS, run, essential=False, priority=20)

    async def _recall(self, turn: TurnContext, query: Query) -> str:
        assert turn.session.room_id
        resolved = await turn.resolved()
        allowed = partial(models_allow, self._settings.current, resolved.model_labels)
        results = await self._search.on_request(turn.session, query, allowed)
        asked = {entry.id for entry in turn.inputs}
        ranked = [hit.passage for hit in results.hits if hit.passage.message.id not in asked]
        budget = prompt_excerpts.Budget(_TOOL_CHARS, _token_limits(resolved)[1])
        if not (chosen := prompt_excerpts.choose(ranked, budget, results.whole)):
            return "No archive or remembered message is about that."
        await self._record(turn, chosen, by_tool=True)
        return prompt_excerpts.render(
            chosen, await self._search.links(turn.session.room_id, chosen)
        )

    async def _record(self, turn: TurnContext, given: Sequence[Passage], *, by_tool: bool) -> None:
        # A turn that repeats an answer has no inputs. It must overwrite the record of the first
        # attempt, even if it was given no messages this time.
        if given or not turn.inputs:
            key, answer = turn.session.key, turn.message_id
            await self._db.write(
                lambda tx: answer_provenance.record_given(tx, key, answer, given, by_tool=by_tool)
            )


def _token_limits(resolved: ResolvedTurn) -> tuple[float, float]:
    """Return the estimated tokens that the whole input may have, and that memory may have."""
    if not (model := resolved.model):
        return _ASSUMED_CONTEXT / 2, _ASSUMED_CONTEXT * CONTEXT_SHARE
    factor = calibration(resolved.history, model.model)
    return (
        (model.context_tokens - model.output_tokens) / factor,
        int(model.context_tokens / factor) * CONTEXT_SHARE - text_tokens("."),
    )


def _newest(entries: Sequence[Entry], tokens: float) -> list[Entry]:
    """Return the newest entries that fit in `tokens`, and always the last."""
    kept: list[Entry] = []
    for entry in reversed(entries):
        tokens -= entry_tokens(entry)
        if kept and tokens < 0:
            break
        kept.append(entry)
    return kept


def _query(entries: Sequence[Entry], input_count: int, day: date) -> Query:
    """Build the search query from the turn's last three inputs at most.

    A turn that repeats an answer has no inputs, and uses the last question in the history.
    """
    questions = [n for n, entry in enumerate(entries) if entry.role == "user"]
    if not questions:
        return Query("", ())
    newest = questions[-min(max(input_count, 1), 3) :]
    text = "\n".join(entries[n].text for n in reversed(newest))
    before = entries[: newest[0]][-4:]
    previous = {entry.role: entry.text for entry in before}
    return parse_question(text, day, previous.get("user", ""), previous.get("assistant", ""))
