from hypothesis import given, settings
from hypothesis import strategies as st

from cornbot.config.settings import FoldSettings
from cornbot.core.iso_times import DAY
from cornbot.features.archive.fold_policy import FoldCandidate, segments_to_fold

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
days = st.integers(0, 40).map(lambda quarters: quarters / 4)
policies = st.builds(FoldSettings, after_days=days, min_days=days, max_segments=st.integers(0, 5))
segments = st.lists(st.tuples(st.sampled_from(["!a", "!b"]), st.none() | days), max_size=14).map(
    lambda rows: [
        FoldCandidate(f"!{n}", home, None if idle is None else idle * DAY)
        for n, (home, idle) in enumerate(rows)
    ]
)


@quick
@given(segments, policies)
def test_a_sweep_folds_the_old_and_the_surplus_and_nothing_else(candidates, policy):
    folded = segments_to_fold(candidates, policy)
    by_room = {c.room: c for c in candidates}
    ages = [by_room[room].idle for room in folded]
    assert None not in ages and ages == sorted(ages, reverse=True)
    assert len(set(folded)) == len(folded)
    for home in ("!a", "!b"):
        dated = [c for c in candidates if c.home == home and c.idle is not None]
        kept = [c.idle for c in dated if c.room not in folded]
        gone = [c.idle for c in dated if c.room in folded]
        assert all(idle < policy.after_days * DAY for idle in kept)
        assert len(kept) <= policy.max_segments or max(kept) < policy.min_days * DAY
        assert not kept or not gone or max(kept) <= min(gone)
        for early in (idle for idle in gone if idle < policy.after_days * DAY):
            assert early >= policy.min_days * DAY and len(kept) >= policy.max_segments


@quick
@given(segments, policies, st.randoms())
def test_order_does_not_matter_and_a_second_sweep_finds_nothing(candidates, policy, random):
    folded = segments_to_fold(candidates, policy)
    assert segments_to_fold(random.sample(candidates, len(candidates)), policy) == folded
    assert segments_to_fold([c for c in candidates if c.room not in folded], policy) == []


def test_zero_days_folds_a_segment_dated_by_a_clock_that_runs_ahead():
    assert segments_to_fold([FoldCandidate("!s", "!a", -5)], FoldSettings(after_days=0)) == ["!s"]
