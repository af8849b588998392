"""Pass each call from the core on to every feature, in the order of the list of features."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from cornbot.command_types import Command
from cornbot.config.settings import Settings
from cornbot.core.async_tasks import gather_all
from cornbot.core.errors import CornbotError, where_raised
from cornbot.core.ids import Json, MessageId, RoomId, RunId, SessionKey, UserId
from cornbot.core.run_types import Run
from cornbot.core.session_types import Entry, Session
from cornbot.core.supervisor import Job
from cornbot.db.interface import Tx
from cornbot.db.queue import QueuedMessage
from cornbot.feature import Erasure, Feature, MessageRef, TurnAdditions, TurnContext, Workspace
from cornbot.matrix.inbox import IncomingEvent
from cornbot.route_types import Route

log = logging.getLogger(__name__)


T = TypeVar("T")


class FeatureSet:
    """The features of one process. A method that `Feature` also has is called on each feature."""

    def __init__(self, features: Iterable[Feature] = ()) -> None:
        self._features = list(features)

    def __iter__(self) -> Iterator[Feature]:
        return iter(self._features)

    def add(self, feature: Feature) -> None:
        self._features.append(feature)

    def get(self, kind: type[T]) -> T:
        """Return the instance of a feature class, for use by another feature or a CLI command."""
        return next(feature for feature in self if isinstance(feature, kind))

    def select(self, *, needs_gateway: bool) -> "FeatureSet":
        return FeatureSet(feature for feature in self if feature.needs_gateway == needs_gateway)

    async def on_reload(self) -> None:
        for feature in self:
            await feature.on_reload()

    def extend_settings(self, settings: Settings) -> Settings:
        for feature in self:
            settings = feature.extend_settings(settings)
        return settings

    def jobs(self) -> list[Job]:
        return [job for feature in self for job in feature.jobs()]

    def matrix_jobs(self) -> list[Job]:
        return [job for feature in self for job in feature.matrix_jobs()]

    def commands(self) -> list[Command]:
        return [command for feature in self for command in feature.commands()]

    def routes(self) -> list[Route]:
        return [route for feature in self for route in feature.routes()]

    async def prepare_input(
        self, session: Session, item: QueuedMessage, entry: Entry
    ) -> Entry | None:
        for feature in self:
            prepared = await feature.prepare_input(session, item, entry)
            if prepared is None:
                return None
            entry = prepared
        return entry

    async def prepare_history(self, session: Session) -> None:
        for feature in self:
            await feature.prepare_history(session)

    async def resolve_workspace(self, session: Session) -> Workspace | None:
        for feature in self:
            if workspace := await feature.resolve_workspace(session):
                return workspace
        return None

    async def turn_additions(self, turn: TurnContext) -> TurnAdditions:
        """Ask all features for their prompt parts and tools at the same time."""
        asked = [each for each in self if each.serves_restricted_turns or not turn.restricted]
        # A task costs time, so none is started for a method that does nothing.
        prompts = [each for each in asked if type(each).prompt is not Feature.prompt]
        tools = [each for each in asked if type(each).tools is not Feature.tools]
        # Reads that start together share one trip to the database.
        results = await gather_all(
            *(_parts_from(feature, turn) for feature in prompts),
            *(_tools_from(feature, turn) for feature in tools),
        )
        by_feature = list(zip([*prompts, *tools], results, strict=True))
        failed = [feature for feature, result in by_feature if result is None]
        kept = [result for feature, result in by_feature if result and feature not in failed]
        return TurnAdditions(
            [part for each in kept for part in each.parts],
            [tool for each in kept for tool in each.tools],
        )

    def is_waiting(self, tx: Tx, run_id: RunId) -> bool:
        return any(feature.is_waiting(tx, run_id) for feature in self)

    def on_run_end(self, tx: Tx, run: Run) -> None:
        for feature in self:
            feature.on_run_end(tx, run)

    def on_answer_discarded(self, tx: Tx, answer: MessageId) -> None:
        for feature in self:
            feature.on_answer_discarded(tx, answer)

    def on_event(self, tx: Tx, incoming: IncomingEvent) -> bool:
        return any(feature.on_event(tx, incoming) for feature in self)

    def status_lines(self, tx: Tx, session: Session) -> list[str]:
        return [line for feature in self for line in feature.status_lines(tx, session)]

    def on_session_cleared(self, tx: Tx, key: SessionKey) -> None:
        for feature in self:
            feature.on_session_cleared(tx, key)

    def on_session_moved(self, tx: Tx, old: Session, new: Session) -> None:
        for feature in self:
            feature.on_session_moved(tx, old, new)

    def on_room_moved(self, tx: Tx, old: RoomId, new: RoomId) -> None:
        for feature in self:
            feature.on_room_moved(tx, old, new)

    def erase(self, tx: Tx, what: Erasure) -> list[MessageRef]:
        return [derived for feature in self for derived in feature.erase(tx, what)]

    async def finish_erasure(self) -> None:
        """Call every feature even if one fails, so that as little as possible stays behind."""
        failures = []
        for feature in self:
            try:
                await feature.finish_erasure()
            except CornbotError as error:
                failures.append(error)
        if failures:
            raise failures[0]

    async def export(self, user: UserId) -> dict[str, Sequence[Json]]:
        exported: dict[str, Sequence[Json]] = {}
        for feature in self:
            exported.update(await feature.export(user))
        return exported


async def _parts_from(feature: Feature, turn: TurnContext) -> TurnAdditions | None:
    with _logging_bugs(feature):
        return TurnAdditions(parts=await feature.prompt(turn))
    return None


async def _tools_from(feature: Feature, turn: TurnContext) -> TurnAdditions | None:
    with _logging_bugs(feature):
        return TurnAdditions(tools=await feature.tools(turn))
    return None


@contextmanager
def _logging_bugs(feature: Feature) -> Iterator[None]:
    """Log and suppress an unexpected error, since a bug in one feature must not cost the answer."""
    try:
        yield
    except CornbotError:
        raise
    except Exception as error:
        name = type(feature).__name__
        log.error("The turn goes on without %s, which raised %s", name, where_raised(error))
