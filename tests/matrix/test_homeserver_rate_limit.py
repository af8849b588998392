"""The estimate of the homeserver's rate limit."""

from contextlib import ExitStack

from hypothesis import given
from hypothesis import strategies as st

from cornbot.matrix.homeserver_rate_limit import RateEstimator


@given(st.integers(1, 5), st.lists(st.tuples(st.floats(0, 6), st.booleans()), max_size=60))
def test_however_many_drafts_are_wanted_the_final_texts_still_fit(owed, wishes):
    now, bucket = [0.0], 10.0
    budget = RateEstimator(lambda: now[0])
    with ExitStack() as turns:
        for _ in range(owed):
            turns.enter_context(budget.reserve_one())
        for pause, opening in wishes:
            now[0] += pause
            bucket = min(bucket + pause / 5, 10)
            if budget.allows_draft(opening=opening):
                budget.spend()
                budget.accepted(0)
                bucket -= 1
            assert bucket >= owed


def test_a_lifted_limit_is_noticed_and_so_is_its_return():
    budget = RateEstimator(lambda: 0.0)
    for _ in range(13):
        budget.spend()
        budget.accepted(0)
    assert budget.allows_draft(opening=False)
    budget.refused()
    assert not budget.allows_draft(opening=True)
