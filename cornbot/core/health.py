"""How the daemon is doing, for its watchdog and its probes."""

from cornbot.core.clock import Clock

_SLACK_S = 90


class Health:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._due: float | None = None
        self._reason = ""
        self.connected = False
        self.last_sync: float | None = None
        self.stopping = False
        self.waiting_for: str | None = "Starting"
        """Why the bot cannot answer, or None when it can."""

    def turned(self, next_within_s: float = 0) -> None:
        self._due = self._clock.monotonic() + next_within_s + _SLACK_S

    def synced(self) -> None:
        self.connected, self.last_sync, self.waiting_for = True, self._clock.now(), None
        self._reason = ""

    def lost(self, reason: str) -> None:
        self.connected, self.waiting_for = False, "Waiting for the homeserver"
        self._reason = reason

    def alive(self) -> bool:
        """False once the sync loop is overdue. A homeserver that is down does not stop it."""
        return self._due is None or self._clock.monotonic() < self._due

    def problem(self) -> str | None:
        """Why the daemon is not ready, or None. Anyone may read it, so it names no address."""
        if self.stopping:
            return "Stopping"
        return self.waiting_for if self.alive() else "The sync loop has stalled"

    def describe(self) -> str:
        """For the operator."""
        return (
            ": ".join(filter(None, [self.problem(), self._reason])) or "Connected to the homeserver"
        )
