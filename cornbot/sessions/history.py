"""The part of a transcript that a model is given."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cornbot.core.entry import Entry
from cornbot.core.errors import Refused
from cornbot.core.ids import MessageId, SessionKey
from cornbot.core.session import Session
from cornbot.core.turn import Message
from cornbot.sessions.tokens import MOST_CHARS_PER_TOKEN, entry_tokens
from cornbot.store import sessions, transcript
from cornbot.store.database import Tx

# The messages that stand for all of a conversation that is not shown.
FRAMING_ID, SUMMARY_ID = MessageId("framing"), MessageId("summary")

_FRAMING = (
    "What follows is the record of an earlier conversation that we are now continuing. "
    "It is a record to draw on, not a new request.\n\n<record>\n{}\n</record>"
)
_SUMMARY = "This is a summary of the earlier part of our conversation.\n\n<summary>\n{}\n</summary>"
_ACKNOWLEDGEMENT = "I have read it, and will carry on from there."
_CUT_EVERY = 16


@dataclass(frozen=True, slots=True)
class Stored:
    """One end of what follows a transcript's summary, enough to fill a context of `tokens`."""

    session: Session
    entries: Sequence[Entry]
    complete: bool
    tokens: int
    is_resume: bool


def read(tx: Tx, key: SessionKey, tokens: int, *, oldest: bool = False) -> Stored:
    session = sessions.get(tx, key)
    chars = int(tokens * MOST_CHARS_PER_TOKEN)
    part = transcript.front if oldest else transcript.tail
    entries, complete = part(tx, key, chars, session.summary_position)
    return Stored(session, entries, complete, tokens, transcript.has_conversation_record(tx, key))


def with_inputs(stored: Sequence[Entry], inputs: Sequence[Entry], answer: MessageId) -> list[Entry]:
    """The transcript as it stands once the inputs are adopted, a cut answer last."""
    # A retry brings inputs that were adopted already; a backfilled copy gives way.
    live = {entry.id for entry in stored if (entry.position or 0) > 0}
    fresh = [entry for entry in inputs if entry.id not in live]
    moved = {entry.id for entry in fresh}
    entries = [entry for entry in stored if entry.id not in moved] + fresh
    return sorted(entries, key=lambda entry: entry.id == answer)


def head(session: Session) -> list[Entry]:
    """The exchanges that stay at the front, whatever else is trimmed."""
    entries = []
    for name, form, text in (
        (FRAMING_ID, _FRAMING, session.framing),
        (SUMMARY_ID, _SUMMARY, session.summary),
    ):
        if text:
            entries.append(Entry(name, "user", form.format(text)))
            entries.append(Entry(MessageId(f"{name}-read"), "assistant", _ACKNOWLEDGEMENT))
    return entries


def fit(front: Sequence[Entry], entries: Sequence[Entry], asked: int, room: int) -> list[Entry]:
    """Keep `front`, the last `asked` entries, and as many whole turns between as `room` holds."""
    split = max(len(entries) - asked, 0)
    older, newest = entries[:split], entries[split:]
    room -= sum(map(entry_tokens, front))
    needed = sum(entry_tokens(entry) for entry in newest if entry.role == "user")
    if needed > room:
        raise Refused(
            f"That message is about {needed:,} tokens long, but this model has room for only "
            f"{max(room, 0):,}. Send less of it, pick a larger model with /model, or ask an "
            "operator to raise context_tokens."
        )
    # One that could never fit must not hide everything before it.
    older = [entry for entry in older if entry.role != "user" or entry_tokens(entry) <= room]
    room -= sum(map(entry_tokens, newest))
    start = len(older)
    while start and (room := room - entry_tokens(older[start - 1])) >= 0:
        start -= 1
    return [*front, *older[_turn_start(older, start) if start else 0 :], *newest]


def turn_starts(entries: Sequence[Entry], earliest: int) -> list[int]:
    """The places, from `earliest` on, where a cut leaves no answer without its question."""
    people = [i for i in range(earliest, len(entries)) if entries[i].role == "user"]
    # Remarks that nobody answered stand alone, so they may be cut anywhere.
    answered = max((i for i, e in enumerate(entries) if e.role == "assistant"), default=-1)
    return [i for i in people if entries[i - 1].role == "assistant" or i > answered]


def _turn_start(entries: Sequence[Entry], earliest: int) -> int:
    starts = turn_starts(entries, earliest)
    if not starts:
        return len(entries)
    # A cut that moves only now and then keeps the prefix that providers cache.
    for index in starts[: len(starts) // 2]:
        if (entries[index].position or 0) % _CUT_EVERY < 2:
            return index
    return starts[0]


def without_images(entry: Entry) -> Entry:
    if not entry.images:
        return entry
    return replace(entry, images=(), text=f"{entry.text}\n[a picture that this model cannot see]")


def as_message(entry: Entry) -> Message:
    text = entry.text
    if entry.quote:
        quoted = "\n".join(f"> {line}" for line in entry.quote.splitlines())
        text = f"(replying to)\n{quoted}\n\n{text}"
    if entry.sender_name and entry.role == "user":
        text = f"{entry.sender_name}: {text}"
    return Message(entry.id, entry.role, text, entry.images, entry.records)
