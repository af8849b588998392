"""Limit each user's turns per minute, and stop endless exchanges with another bot."""

from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cornbot.config.access import is_operator
from cornbot.config.settings import Settings
from cornbot.core.ids import SessionKey, UserId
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
        self._turns: OrderedDict[UserId, deque[float]] = OrderedDict()
        self._streaks: OrderedDict[SessionKey, _Streak] = OrderedDict()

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
        if not exempt and not self._admit(last.sender, limit):
            return (
                "That is more than I can answer in a minute. Wait a moment, then write `!retry`. "
                f"(The limit is {limit}: `limits.turns_per_minute`.)"
            )
        return None

    def answered(self, session: SessionKey) -> None:
        if session in self._streaks:
            self._streaks[session].last_at = self._now()

    def _count(self, question: QueueItem, exempt: bool) -> _Streak:
        streak = self._streaks.pop(question.session, _Streak())
        pause = self._now() - streak.last_at
        from_bot = question.from_bot
        if pause >= _LOOP_IS_OVER_S or (exempt and not from_bot):
            streak = _Streak()
        typed = pause > max(_QUICKEST_PERSON_S, len(question.text) / _FASTEST_TYPING)
        streak.by_machine = streak.by_machine + 1 if from_bot or not (typed or exempt) else 0
        streak.turns += 1
        streak.last_at = self._now()
        self._streaks[question.session] = streak
        if len(self._streaks) > _MAX_TRACKED:
            self._streaks.popitem(last=False)
        return streak

    def _admit(self, user: UserId, limit: int) -> bool:
        now, turns = self._now(), self._turns.pop(user, deque())
        self._turns[user] = turns
        if len(self._turns) > _MAX_TRACKED:
            self._turns.popitem(last=False)
        while turns and now - turns[0] >= 60:
            turns.popleft()
        if len(turns) >= limit:
            return False
        turns.append(now)
        return True
