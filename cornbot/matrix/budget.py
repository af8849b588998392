"""An estimate of how many events the homeserver's rate limit still allows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Synapse's defaults, which hold until the server shows that it allows more.
_BURST = 10.0
_PER_SECOND = 0.2
_PROOF_OF_NO_LIMIT = -3.0
_KEPT_FROM_OPENINGS = 1
_KEPT_FROM_EDITS = 4


class Budget:
    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._tokens = _BURST
        self._counted_at = now()
        self._unlimited = False
        self._owed = 0

    @contextmanager
    def owing(self) -> Iterator[None]:
        """Keep one event back, for a final text that is on its way."""
        self._owed += 1
        try:
            yield
        finally:
            self._owed -= 1

    def allows_draft(self, *, opening: bool) -> bool:
        """An answer's first words matter more than any later draft of it."""
        kept = self._owed + (_KEPT_FROM_OPENINGS if opening else _KEPT_FROM_EDITS)
        return self._unlimited or self._refill() >= 1 + kept

    def spend(self) -> None:
        self._tokens = self._refill() - 1

    def refund(self) -> None:
        self._tokens += 1

    def accepted(self, in_flight: int) -> None:
        if self._refill() + in_flight <= _PROOF_OF_NO_LIMIT:
            self._unlimited, self._tokens = True, 0.0

    def refused(self) -> None:
        self._refill()
        self._unlimited, self._tokens = False, 0.0

    def _refill(self) -> float:
        now = self._now()
        self._tokens = min(self._tokens + (now - self._counted_at) * _PER_SECOND, _BURST)
        self._counted_at = now
        return self._tokens
