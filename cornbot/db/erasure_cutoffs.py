"""Record whose history was erased, so that it is not read back from the homeserver.

Each row says that the messages of a user or a room, up to a certain time, must not be stored again.
The row holds a hash of the user or room id, not the id itself.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from cornbot.core.ids import RoomId, UserId, derived_id
from cornbot.db.interface import Tx

EVERYONE = "*"
"""The subject under which `storage.keep_days` records what has expired."""


@dataclass(frozen=True, slots=True)
class Cutoffs:
    """All rows of the table."""

    by_digest: Mapping[str, float]

    def __bool__(self) -> bool:
        return bool(self.by_digest)

    def __contains__(self, subject: str) -> bool:
        return _digest(subject) in self.by_digest

    @property
    def latest(self) -> float:
        return max(self.by_digest.values(), default=0)

    def cover(self, room: RoomId, sender: UserId, sent_at: float) -> bool:
        """Whether a message is among those that were erased."""
        cutoffs = (self.by_digest.get(_digest(subject)) for subject in (room, sender, EVERYONE))
        return any(cutoff is not None and sent_at <= cutoff for cutoff in cutoffs)


def load(tx: Tx) -> Cutoffs:
    return Cutoffs(dict(tx.all("SELECT digest, cutoff FROM forgotten")))


def record(tx: Tx, subject: str, cutoff: float) -> None:
    """Store the cutoff for a user id, a room id or EVERYONE. A cutoff only ever moves forward."""
    tx.execute(
        "INSERT INTO forgotten VALUES (?, ?) ON CONFLICT (digest)"
        " DO UPDATE SET cutoff = excluded.cutoff WHERE excluded.cutoff > forgotten.cutoff",
        _digest(subject),
        cutoff,
    )


def _digest(subject: str) -> str:
    return derived_id("forgotten", subject)
