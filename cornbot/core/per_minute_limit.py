"""Limit how often each user or token may do something in a minute."""

from collections import deque

from cornbot.core.lru_cache import LruCache

_MINUTE_S = 60
_MAX_TRACKED = 2000


class PerMinuteLimit:
    """A sliding window of one minute for each name."""

    def __init__(self) -> None:
        self._times = LruCache[str, deque[float]](_MAX_TRACKED)

    def admit(self, name: str, limit: int, now: float) -> float:
        """Count one action and return 0, or return the seconds until one is allowed again."""
        times = self._times.get(name) or deque()
        self._times.put(name, times)
        while times and times[0] + _MINUTE_S <= now:
            times.popleft()
        if len(times) >= limit:
            return times[0] + _MINUTE_S - now
        times.append(now)
        return 0
