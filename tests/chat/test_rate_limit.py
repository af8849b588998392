from types import SimpleNamespace

import pytest

from cornbot.chat.rate_limit import TurnRateLimiter
from cornbot.config.settings import AccessSettings, LimitSettings
from cornbot.db.queue import ItemKind, QueuedMessage

SETTINGS = SimpleNamespace(access=AccessSettings(operators=("@op:x",)), limits=LimitSettings())


class Talk:
    def __init__(self):
        self.now = 0.0
        self.restraint = TurnRateLimiter(lambda: self.now)

    def say(self, after, sender="@kim:x", **details):
        self.now += after
        item = QueuedMessage("!room", "$event", ItemKind.QUESTION, sender, "Hello", **details)
        return self.restraint.refusal(SETTINGS, [item])


@pytest.mark.parametrize(
    ("pause", "details", "turns"), [(10, {"from_bot": True}, 5), (1.5, {}, 101), (60, {}, 200)]
)
def test_a_loop_at_any_speed_is_stopped_with_one_notice(pause, details, turns):
    talk = Talk()
    assert not any(talk.say(pause, **details) for _ in range(turns))
    assert "two bots" in talk.say(pause, **details)
    assert {talk.say(pause, **details) for _ in range(50)} == {""}
    assert talk.say(300, **details) is None


def test_an_operator_is_never_held_back_and_ends_a_stop():
    talk = Talk()
    assert [talk.say(60) for _ in range(202)][-1] == ""
    assert {talk.say(0, "@op:x") for _ in range(300)} == {None}
    assert talk.say(60) is None


def test_the_rate_limit_lifts_after_a_minute():
    talk = Talk()
    assert {talk.say(0) for _ in range(60)} == {None}
    assert "limits.turns_per_minute" in talk.say(0)
    assert talk.say(60) is None
