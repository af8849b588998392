from itertools import accumulate

from hypothesis import given
from hypothesis import strategies as st

from cornbot.core.per_minute_limit import PerMinuteLimit


@given(st.integers(1, 4), st.lists(st.integers(0, 40)))
def test_an_action_is_refused_only_while_the_last_minute_is_full(limit, pauses):
    window, admitted = PerMinuteLimit(), []
    for now in accumulate(pauses):
        recent = [at for at in admitted if now - at < 60]
        wait = window.admit("kim", limit, now)
        assert wait == (recent[0] + 60 - now if len(recent) == limit else 0)
        admitted += [] if wait else [now]
        assert window.admit(f"other{len(admitted)}", 100, now) == 0
