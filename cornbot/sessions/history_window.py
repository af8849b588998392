"""Choose the part of a transcript that a model is given."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeVar

from cornbot.core.errors import Refused
from cornbot.core.executor_types import Message
from cornbot.core.ids import MessageId, SessionKey
from cornbot.core.session_types import Entry, Session
from cornbot.core.token_estimates import MOST_CHARS_PER_TOKEN, entry_tokens
from cornbot.db import sessions, transcript
from cornbot.db.interface import Tx

T = TypeVar("T")

# The ids of two special messages: the archive excerpt that a continued conversation starts from,
# and the summary of its earlier messages.
ARCHIVE_EXCERPT_ID, SUMMARY_ID = MessageId("framing"), MessageId("summary")
# The id of the message that is inserted just before the question, with this turn's extra context.
TURN_CONTEXT_ID = MessageId("turn-context")

_ARCHIVE_EXCERPT = (
    "What follows is the record of an earlier conversation that we are now continuing. "
    "It is a record to draw on, not a new request.\n\n<record>\n{}\n</record>"
)
_SUMMARY = "This is a summary of the earlier part of our conversation.\n\n<summary>\n{}\n</summary>"
_ACKNOWLEDGEMENT = "I have read it, and will carry on from there."
_CUT_EVERY = 16


@dataclass(frozen=True, slots=True)
class HistoryWindow:
    """The newest or oldest messages after the summary, enough to fill a context of `tokens`."""

    session: Session
    entries: Sequence[Entry]
    complete: bool
    """Whether `entries` holds every message after the summary."""
    tokens: int
    is_resume: bool


def read(tx: Tx, key: SessionKey, tokens: int, *, oldest: bool = False) -> HistoryWindow:
    session = sessions.get(tx, key)
    chars = int(tokens * MOST_CHARS_PER_TOKEN)
    part = transcript.front if oldest else transcript.tail
    entries, complete = part(tx, key, chars, session.summary_position)
    return HistoryWindow(
        session, entries, complete, tokens, transcript.has_conversation_record(tx, key)
    )


def with_inputs(stored: Sequence[Entry], inputs: Sequence[Entry], answer: MessageId) -> list[Entry]:
    """Add a run's inputs to the stored messages. An interrupted `answer` is moved to the end."""
    # On a retry the inputs are already stored. A backfilled copy is replaced by the input.
    live = {entry.id for entry in stored if (entry.position or 0) > 0}
    fresh = [entry for entry in inputs if entry.id not in live]
    moved = {entry.id for entry in fresh}
    entries = [entry for entry in stored if entry.id not in moved] + fresh
    return sorted(entries, key=lambda entry: entry.id == answer)


def head(session: Session) -> list[Entry]:
    """Return the messages that open every prompt and are never trimmed."""
    entries = []
    for name, form, text in (
        (ARCHIVE_EXCERPT_ID, _ARCHIVE_EXCERPT, session.archive_excerpt),
        (SUMMARY_ID, _SUMMARY, session.summary),
    ):
        if text:
            entries.append(Entry(name, "user", form.format(text)))
            entries.append(Entry(MessageId(f"{name}-read"), "assistant", _ACKNOWLEDGEMENT))
    return entries


def fit(
    front: Sequence[Entry], entries: Sequence[Entry], asked: int, room: int, factor: float = 1.0
) -> list[Entry]:
    """Keep `front`, the last `asked` entries, and as many whole turns between them as fit.

    `room` is in estimated tokens, and `factor` converts those into the model's own tokens.
    Raises Refused if the new messages alone do not fit.
    """
    split = max(len(entries) - asked, 0)
    older, newest = entries[:split], entries[split:]
    room -= total_tokens(front)
    needed = total_tokens(entry for entry in newest if entry.role == "user")
    if needed > room:
        raise Refused(
            f"That message is about {needed * factor:,.0f} tokens long, but this model has room "
            f"for only {max(room, 0) * factor:,.0f}. Send less of it, pick a larger model with "
            "!model, or ask an operator to raise context_tokens."
        )
    if total_tokens(entries) <= room:
        return [*front, *entries]
    # An old message that is too long by itself is skipped, so that earlier ones can still fit.
    older = [entry for entry in older if entry.role != "user" or entry_tokens(entry) <= room]
    turns = split_turns(older, turn_starts(older, 1))
    kept = drop_oldest_turns(turns, room - total_tokens(newest), total_tokens)
    if len(kept) < len(turns):
        kept = kept[_stable_start(kept) :]
    return [*front, *(entry for turn in kept for entry in turn), *newest]


def total_tokens(entries: Iterable[Entry]) -> int:
    return sum(map(entry_tokens, entries))


def split_turns(messages: Sequence[T], starts: Iterable[int]) -> list[Sequence[T]]:
    """Cut the messages into turns, at the indexes in `starts`."""
    edges = sorted({0, *starts, len(messages)})
    return [messages[start:end] for start, end in pairwise(edges)]


def drop_oldest_turns(
    turns: Sequence[Sequence[T]],
    room: int,
    count_tokens: Callable[[Sequence[T]], int],
    must_stay: Callable[[Sequence[T]], bool] = lambda _: False,
) -> list[Sequence[T]]:
    """Drop whole turns, oldest first, until the rest fit in `room` tokens or must stay.

    The runtime calls this for stored messages, and the tool loop again when tool results have
    made the prompt grow.
    """
    sizes = [count_tokens(turn) for turn in turns]
    excess, kept = sum(sizes) - room, []
    for turn, size in zip(turns, sizes, strict=True):
        if excess > 0 and not must_stay(turn):
            excess -= size
        else:
            kept.append(turn)
    return kept


def turn_starts(entries: Sequence[Entry], earliest: int) -> list[int]:
    """Return the indexes from `earliest` on at which a cut keeps each answer with its question."""
    user_messages = [i for i in range(earliest, len(entries)) if entries[i].role == "user"]
    # Messages after the last answer belong to no turn, so a cut may fall between any of them.
    answered = max((i for i, e in enumerate(entries) if e.role == "assistant"), default=-1)
    return [i for i in user_messages if entries[i - 1].role == "assistant" or i > answered]


def _stable_start(turns: Sequence[Sequence[Entry]]) -> int:
    """Return the index of a turn that can stay the first of the history for several more turns.

    Dropping one old turn for each new one would change the start of the prompt every time, and
    providers could cache nothing. So up to half of the turns that fit are dropped as well, to
    reach a position that is about a multiple of `_CUT_EVERY`.
    """
    for index, turn in enumerate(turns[: len(turns) // 2]):
        if (turn[0].position or 0) % _CUT_EVERY < 2:
            return index
    return 0


def without_images(entry: Entry) -> Entry:
    if not entry.images:
        return entry
    return replace(entry, images=(), text=f"{entry.text}\n[a picture that this model cannot see]")


def as_message(entry: Entry) -> Message:
    """Return a stored message as an executor gets it, with its quotation and sender's name."""
    text = entry.text
    if entry.quote:
        quoted = "\n".join(f"> {line}" for line in entry.quote.splitlines())
        text = f"(replying to)\n{quoted}\n\n{text}"
    if entry.sender_name and entry.role == "user":
        text = f"{entry.sender_name}: {text}"
    return Message(entry.id, entry.role, text, entry.images, entry.records)
