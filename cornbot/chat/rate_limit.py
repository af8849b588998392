"""Limit each user's turns per minute, and stop endless exchanges with another bot."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cornbot.config.access import is_operator
from cornbot.config.settings import Settings
from cornbot.core.ids import SessionKey
from cornbot.core.lru_cache import LruCache
from cornbot.core.per_minute_limit import PerMinuteLimit
from cornbot.db.queue import QueueItem

_MAX_TRACKED = 2000
_TURNS_WITH_A_BOT = 5
_TURNS_AT_MACHINE_SPEED = 100
# A slow bot looks like a person, except that a person eventually takes a break.
_TURNS_WITHOUT_A_BREAK = 200
_QUICKEST_PERSON_S = 2
_FASTEST_TYPING = 20
_LOOP_IS_OVER_S = 300
_LOOP_NOTICE = (
    "This looks like two bots answering each other, so I have stopped. "
    "I will answer again after five quiet minutes, or when the person who runs me writes."
)


@dataclass(slots=True)
class _Streak:
    """Counts the turns that a session has had without a pause of five minutes."""

    last_at: float = -float("inf")
    turns: int = 0
    by_machine: int = 0
    notified: bool = False


class TurnRateLimiter:
    """Enforces `limits.turns_per_minute`, and stops two bots from answering each other for ever."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._turns = PerMinuteLimit()
        self._streaks = LruCache[SessionKey, _Streak](_MAX_TRACKED)

    def refusal(self, settings: Settings, questions: Sequence[QueueItem]) -> str | None:
        """Count a turn. Return None if it may run, and otherwise the notice to post.

        The notice is empty if the room has been told already.
        """
        last = questions[-1]
        exempt = is_operator(settings.access, last.sender) or last.delayed
        streak = self._count(last, exempt)
        allowed = _TURNS_WITH_A_BOT if last.from_bot else _TURNS_AT_MACHINE_SPEED
        looping = streak.by_machine > allowed or streak.turns > _TURNS_WITHOUT_A_BREAK
        notified, streak.notified = streak.notified, looping
        if looping:
            # The notice is posted only once, because some bots answer notices too.
            return "" if notified else _LOOP_NOTICE
        limit = settings.limits.turns_per_minute
        if not exempt and self._turns.admit(last.sender, limit, self._now()) > 0:
            return (
                "That is more than I can answer in a minute. Wait a moment, then write `!retry`. "
                f"(The limit is {limit}: `limits.turns_per_minute`.)"
            )
        return None

    def answered(self, session: SessionKey) -> None:
        if streak := self._streaks.get(session):
            streak.last_at = self._now()

    def _count(self, question: QueueItem, exempt: bool) -> _Streak:
        streak = self._streaks.get(question.session) or _Streak()
        pause = self._now() - streak.last_at
        from_bot = question.from_bot
        if pause >= _LOOP_IS_OVER_S or (exempt and not from_bot):
            streak = _Streak()
        typed = pause > max(_QUICKEST_PERSON_S, len(question.text) / _FASTEST_TYPING)
        streak.by_machine = streak.by_machine + 1 if from_bot or not (typed or exempt) else 0
        streak.turns += 1
        streak.last_at = self._now()
        self._streaks.put(question.session, streak)
        return streak
