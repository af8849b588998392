"""The real clock, which a test can put forward."""

from cornbot.core.clock import Clock


class SkippingClock(Clock):
    skipped = 0

    def now(self):
        return super().now() + self.skipped

    def monotonic(self):
        return super().monotonic() + self.skipped
