"""Limits on how often the bot can be made to answer."""

from collections import OrderedDict, deque
from collections.abc import Callable, Sequence

from cornbot.config.access import is_operator
from cornbot.config.settings import Settings
from cornbot.core.ids import SessionKey, UserId
from cornbot.store.queue import Item

_REMEMBERED = 2000
_TURNS_WITH_A_BOT = 5
_TURNS_AT_MACHINE_SPEED = 100
_QUICKEST_PERSON_S = 2
_FASTEST_TYPING = 20
_LOOP_IS_OVER_S = 300


class Restraint:
    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._turns: OrderedDict[UserId, deque[float]] = OrderedDict()
        self._streaks: OrderedDict[SessionKey, tuple[int, float]] = OrderedDict()

    def refusal(self, settings: Settings, questions: Sequence[Item]) -> str | None:
        """Count a turn, and say why it may not run."""
        last = questions[-1]
        exempt = is_operator(settings.access, last.sender) or bool(last.details.get("delayed"))
        if self._loops(last, exempt):
            return (
                "This looks like two bots answering each other, so I have stopped. "
                "A person's message, or five quiet minutes, starts me again."
            )
        limit = settings.limits.turns_per_minute
        if not exempt and not self._admit(last.sender, limit):
            return (
                f"You have had {limit} turns in the last minute (limits.turns_per_minute). "
                "I have kept your message: ask again in a moment."
            )
        return None

    def answered(self, session: SessionKey) -> None:
        if session in self._streaks:
            self._streaks[session] = (self._streaks[session][0], self._now())

    def _loops(self, question: Item, exempt: bool) -> bool:
        streak, answered_at = self._streaks.pop(question.session, (0, -float("inf")))
        pause = self._now() - answered_at
        marked = bool(question.details.get("from_bot"))
        typed = pause > max(_QUICKEST_PERSON_S, len(question.text) / _FASTEST_TYPING)
        machine = marked or not (typed or exempt)
        streak = streak + 1 if machine and pause < _LOOP_IS_OVER_S else int(machine)
        self._streaks[question.session] = (streak, self._now())
        if len(self._streaks) > _REMEMBERED:
            self._streaks.popitem(last=False)
        return streak > (_TURNS_WITH_A_BOT if marked else _TURNS_AT_MACHINE_SPEED)

    def _admit(self, user: UserId, limit: int) -> bool:
        now, turns = self._now(), self._turns.pop(user, deque())
        self._turns[user] = turns
        if len(self._turns) > _REMEMBERED:
            self._turns.popitem(last=False)
        while turns and now - turns[0] >= 60:
            turns.popleft()
        if len(turns) >= limit:
            return False
        turns.append(now)
        return True
