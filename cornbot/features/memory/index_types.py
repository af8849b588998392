"""The types that the index stores and returns."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from cornbot.core.errors import CornbotError
from cornbot.core.ids import EventId, RoomId, UserId

NO_ROOM = RoomId("")
"""Stands for the room of an archive that has none, such as one that another tool wrote."""


# `Message` and `Passage` are not frozen. A search creates hundreds of them, and frozen dataclasses
# are much slower to create.
@dataclass(slots=True)
class Message:
    """One remembered message, or one passage of a long message."""

    id: str
    """Every copy of the message has this id: in a transcript, an archive or as a thread's root."""
    text: str
    speaker: str
    """The name to show. Empty for text outside an archive's markers."""
    at: float
    """The time to show, or 0 if it is unknown."""
    earliest: float
    latest: float
    """Whoever was in the room from `earliest` to `latest` could read the message. These differ
    from `at` for an import, for an old archive, which gives only the minute, and for a message
    whose text changed later."""
    sender: UserId | None = None
    event: EventId | None = None
    is_bot: bool = False
    position: int = 0
    """Its position in its transcript or archive."""


@dataclass(frozen=True, slots=True)
class Source:
    """A live session or an archive."""

    name: str
    """The session's key, or the archive's path."""
    is_archive: bool
    room: RoomId
    thread: EventId | None = None
    opening: EventId | None = None
    is_legacy: bool = False
    """Whether it is an archive that was written before markers had exact times."""


@dataclass(frozen=True, slots=True)
class Progress:
    """How much of a source the index has read."""

    stamp: str = ""
    """Changes whenever the source does. Empty if the source must be read again in full."""
    conversation: str = ""
    message_count: int = 0
    last_position: int = 0


@dataclass(frozen=True, slots=True)
class SourceContent:
    """The messages of one source that belong in the index."""

    source: Source
    progress: Progress
    messages: Sequence[Message]
    mentions: Collection[str] = ()
    """Every message id and speaker in the source, including those of messages left out."""
    from_position: int | None = None
    """If set, `messages` starts at this position, and the indexed messages before it are kept."""


@dataclass(slots=True)
class Passage:
    """The unit that is ranked: a message, or a piece of a long one."""

    key: int
    """The passage's key in the index. Within one source, later messages have higher keys."""
    message: Message
    source: Source
    part: int
    part_count: int
    terms: str
    """The passage's search terms, separated by spaces. Empty until the terms have been indexed."""


class EmbeddingError(CornbotError):
    """The embedder failed. Search by words still works."""

    def __init__(self, message: str, *, is_refusal: bool = False) -> None:
        super().__init__(message)
        self.is_refusal = is_refusal
        """Whether the server turned down these texts in particular."""
