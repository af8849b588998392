"""Track whether the daemon is alive and ready, for the watchdog, `/healthz` and `/readyz`."""

from cornbot.core.clock import Clock

_GRACE_S = 90


class Health:
    """The state of the connection to the homeserver, as the sync loop reports it."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._sync_deadline: float | None = None
        self._reason = ""
        self.connected = False
        self.last_sync: float | None = None
        self.stopping = False
        self.waiting_for: str | None = "Starting"
        """Why the bot cannot answer, or None when it can."""

    def heartbeat(self, next_within_s: float = 0) -> None:
        """Record that the sync loop is running, and will report again within `next_within_s`."""
        self._sync_deadline = self._clock.monotonic() + next_within_s + _GRACE_S

    def synced(self) -> None:
        self.connected, self.last_sync, self.waiting_for = True, self._clock.now(), None
        self._reason = ""

    def lost(self, reason: str) -> None:
        """Record that the homeserver cannot be reached."""
        self.connected, self.waiting_for = False, "Waiting for the homeserver"
        self._reason = reason

    def alive(self) -> bool:
        """Whether the sync loop has reported in time. It also reports while the server is down."""
        return self._sync_deadline is None or self._clock.monotonic() < self._sync_deadline

    def problem(self) -> str | None:
        """Why the daemon is not ready, or None. Anyone may read it, so it names no address."""
        if self.stopping:
            return "Stopping"
        return self.waiting_for if self.alive() else "The sync loop has stalled"

    def describe(self) -> str:
        """Return the status with its detailed reason, which only the operator may see."""
        return (
            ": ".join(filter(None, [self.problem(), self._reason])) or "Connected to the homeserver"
        )
