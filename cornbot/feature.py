"""The interface between the core and its features.

A feature is one folder under `cornbot/features/`, with a subclass of `Feature` in its
`feature.py`. `cornbot/app.py` lists the features. The core never imports one: it calls a
`FeatureSet`, from `feature_set.py`, which passes each call on to every feature in that list.

With SQLite, one process does everything. With PostgreSQL, a gateway talks to Matrix and workers
run the turns, and each of these processes creates every feature. The docstrings below say where
each method is called.

A method that takes a `Tx` runs inside the caller's transaction. It may be run again, so it must
change nothing but the database.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, NamedTuple, Protocol

from cornbot.command_types import Command
from cornbot.config.settings import Settings
from cornbot.core.executor_types import ReadyModel, Tool
from cornbot.core.ids import EventId, Json, MessageId, RoomId, RunId, SessionKey, UserId
from cornbot.core.run_types import Run
from cornbot.core.session_types import Entry, Session
from cornbot.core.supervisor import Job
from cornbot.db import pending_uploads
from cornbot.db.interface import Database, Tx
from cornbot.db.pending_uploads import PendingUpload
from cornbot.db.queue import QueuedMessage
from cornbot.matrix.inbox import IncomingEvent
from cornbot.route_types import Route

ContextState = Literal["waiting", "ready", "failed"]


@dataclass(frozen=True, slots=True)
class ResolvedTurn:
    """The model and the history of a turn, which are loaded while the turn starts."""

    model_labels: Sequence[str]
    """The model, then the fallbacks that may answer in its place."""
    model: ReadyModel | None
    """The first model in `model_labels`, or None if its server cannot be reached just now."""
    history: Sequence[Entry]
    """The session's newest stored messages, before they are fitted to the model's context."""


@dataclass(frozen=True, slots=True)
class TurnContext:
    """The turn for which a feature is asked for prompt parts and tools."""

    db: Database
    run_id: RunId
    message_id: MessageId
    """The id of the answer. It stays the same when a new run takes over after a crash."""
    session: Session
    user: UserId | None
    """Who asked: a person, or the user id of an HTTP token. None for a run in an HTTP thread."""
    inputs: Sequence[Entry]
    """The messages to answer. Empty when the stored history is answered again, as on `!retry`."""
    resolved: Callable[[], Awaitable[ResolvedTurn]]
    """Waits for the model and the history. Do slow work that needs neither before calling it."""
    log: Callable[[str, Json], None]
    """Appends a transient chunk to the run's log.

    Only a tool or `Workspace.wait_until_ready` may call it.
    """
    restricted: bool = False
    """True for an HTTP token whose turns get no memory, notes, workspace or tools."""

    async def attach(self, upload_id: str, name: str, data: bytes) -> None:
        """Post a file into the turn's room or thread.

        Derive `upload_id` from the tool call, so that a repeated call posts the file only once.
        """
        session = self.session
        assert session.room_id
        upload = PendingUpload(
            upload_id,
            session.key,
            self.message_id,
            session.room_id,
            session.thread_root,
            name,
            data,
        )
        await self.db.write(lambda tx: pending_uploads.add(tx, upload))


class Place(StrEnum):
    """Where a `PromptPart` goes. Providers cache the start of a prompt while it stays the same."""

    SYSTEM = "system"
    """In the system prompt. For text that rarely changes."""
    QUESTION = "question"
    """Just before the newest messages. For text that changes from turn to turn."""


@dataclass(frozen=True, slots=True)
class PromptPart:
    """Text that the model is given for one turn. It is not stored in the history."""

    text: str
    place: Place = Place.SYSTEM
    context_share: float = 1.0
    """The largest share of the model's context that the part may take. A larger part is dropped."""


@dataclass(frozen=True, slots=True)
class TurnAdditions:
    """The prompt parts and tools that a turn is given beside its history."""

    parts: Sequence[PromptPart] = ()
    tools: Sequence[Tool] = ()

    def __add__(self, other: "TurnAdditions") -> "TurnAdditions":
        return TurnAdditions((*self.parts, *other.parts), (*self.tools, *other.tools))


class Workspace(Protocol):
    """A session's workspace. The attributes hold the state that was last read."""

    name: str
    generation: int
    sandbox: str
    state: ContextState
    pinned: str | None
    """The hash of the snapshot that the session has pinned."""
    dirty: bool
    """Whether the workspace has changed since that snapshot."""

    async def wait_until_ready(self, turn: TurnContext) -> TurnAdditions:
        """Wait until the workspace is ready, and return its prompt parts and tools.

        Raises TurnError if it cannot become ready.
        """

    async def refresh(self, session: Session) -> None:
        """Pin the workspace's newest snapshot for the session."""


class MessageRef(NamedTuple):
    """One message of a session's transcript."""

    session: SessionKey
    message: MessageId


@dataclass(frozen=True, slots=True)
class EraseMessages:
    """Erase redacted events, and the messages that may repeat their words, such as answers."""

    room_id: RoomId
    events: Sequence[EventId]
    messages: Sequence[MessageRef]
    expired: bool = False
    """Whether the messages are erased only because of their age.

    If so, keep what people saved with them, such as notes.
    """

    @property
    def ids(self) -> list[str]:
        """The ids of the events and of the messages together."""
        return [*self.events, *(each.message for each in self.messages)]


@dataclass(frozen=True, slots=True)
class EraseUser:
    """Erase what is stored about one person, in every room."""

    user: UserId


@dataclass(frozen=True, slots=True)
class EraseRoom:
    """Erase what is stored about one room and its threads."""

    room_id: RoomId


Erasure = EraseMessages | EraseUser | EraseRoom


class Feature:
    """The base class of every feature. Each method does nothing unless it is overridden.

    A subclass's constructor takes the `AppContext`. It must be cheap, because every process calls
    it even if the feature is turned off. Import heavy libraries where they are first used.
    """

    needs_gateway = False
    """Whether `prepare_history`, `prompt` and `tools` need Matrix or the state folder.

    In a cluster they are then called on the gateway, which also runs the tools for the worker.
    """

    serves_restricted_turns = False
    """Whether `prompt` and `tools` are called for a restricted turn too."""

    # The process

    async def start(self) -> None:
        """Load what the feature needs. Called in every process, before the first turn."""

    async def on_reload(self) -> None:
        """Called in every process, after the settings have changed."""

    async def close(self) -> None:
        """Release what the feature holds. Called after its jobs have been cancelled."""

    def extend_settings(self, settings: Settings) -> Settings:
        """Return the settings to use in place of those in the file."""
        return settings

    def jobs(self) -> Sequence[Job]:
        """Return the background jobs for every process. A job that fails is started again."""
        return ()

    def matrix_jobs(self) -> Sequence[Job]:
        """Return the background jobs that need Matrix. They start after the first sync."""
        return ()

    def commands(self) -> Sequence[Command]:
        """Return the chat commands. Called once, after the login."""
        return ()

    def routes(self) -> Sequence[Route]:
        """Return the HTTP routes. Called once, and only if `[http]` is configured."""
        return ()

    # A turn

    async def prepare_input(
        self, session: Session, item: QueuedMessage, entry: Entry
    ) -> Entry | None:
        """Return a Matrix message as the transcript should store it, or None to leave it out.

        Called on the gateway before the run starts, and again if the run is repeated.
        """
        return entry

    async def prepare_history(self, session: Session) -> None:
        """Store what the session's history still lacks. Called if `session.needs_preparing`."""

    async def resolve_workspace(self, session: Session) -> Workspace | None:
        """Return the session's workspace, without waiting for it to be ready."""
        return None

    async def prompt(self, turn: TurnContext) -> Sequence[PromptPart]:
        """Return text for the model's prompt.

        This is called while the run is still claiming its session, so the run may never start.
        """
        return ()

    async def tools(self, turn: TurnContext) -> Sequence[Tool]:
        """Return tools for the model. This is called at the same time as `prompt`."""
        return ()

    def is_waiting(self, tx: Tx, run_id: RunId) -> bool:
        """Whether the run is only waiting for this feature. A shutdown need not wait for it."""
        return False

    def on_run_end(self, tx: Tx, run: Run) -> None:
        """Called in the transaction that ends a run, unless a crash ended it."""

    def on_answer_discarded(self, tx: Tx, answer: MessageId) -> None:
        """Undo the effects of an answer's tool calls, because a new answer will replace it."""

    # Rooms and sessions

    def on_event(self, tx: Tx, incoming: IncomingEvent) -> bool:
        """See a Matrix event from any sender before it is routed. Return True to consume it."""
        return False

    def status_lines(self, tx: Tx, session: Session) -> Sequence[str]:
        """Return lines of Markdown for `!status`."""
        return ()

    def on_session_cleared(self, tx: Tx, key: SessionKey) -> None:
        """Called in the transaction in which `!clear` resets a session."""

    def on_session_moved(self, tx: Tx, old: Session, new: Session) -> None:
        """Called when a conversation continues in another session, after a room upgrade."""

    def on_room_moved(self, tx: Tx, old: RoomId, new: RoomId) -> None:
        """Called once an upgraded room's sessions have all been moved or archived."""

    def erase(self, tx: Tx, what: Erasure) -> Sequence[MessageRef]:
        """Delete the feature's own data, and return the messages that were derived from it.

        The core deletes those messages and calls `erase` for them, until none are returned.
        For a user or a room, the core calls this before it deletes their messages.
        """
        return ()

    async def finish_erasure(self) -> None:
        """Finish the erasures that `erase` recorded, by removing the data from the feature's files.

        Called in the process that holds the state lock, which may be `cornbot forget` with no jobs
        running. Raises StorageError if a file cannot be changed.
        """

    async def export(self, user: UserId) -> Mapping[str, Sequence[Json]]:
        """Return the feature's data about one person, as lists under names such as "notes".

        Called by `cornbot export`, perhaps beside a running daemon, so it must change nothing.
        """
        return {}
