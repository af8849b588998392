"""Fitting a transcript to a model's context."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cornbot.core.errors import Refused
from cornbot.core.session_types import Entry, session_key
from cornbot.core.token_estimates import entry_tokens
from cornbot.sessions.history_window import fit

FRONT = [Entry("framing", "user", "An archive"), Entry("read", "assistant", "Read")]


def transcript(turns):
    """Each turn is the sizes of its questions, and then of its answer."""
    sized = [
        ("assistant" if i == len(t) - 1 else "user", n) for t in turns for i, n in enumerate(t)
    ]
    return [Entry(str(i), role, "word " * n, position=i + 1) for i, (role, n) in enumerate(sized)]


turns = st.lists(st.lists(st.integers(0, 40), min_size=2, max_size=4), max_size=30)


@given(turns, st.integers(90, 2000))
def test_whole_turns_are_kept_from_the_end_within_the_room(sizes, room):
    older, question = transcript(sizes), Entry("q", "user", "And now?")
    fitted = fit(FRONT, [*older, question], 1, room)
    kept = fitted[2:-1]
    assert (fitted[:2], fitted[-1]) == (FRONT, question)
    assert sum(map(entry_tokens, fitted)) <= room
    assert kept == older[len(older) - len(kept) :]
    if kept and kept != older:
        assert (older[-len(kept) - 1].role, kept[0].role) == ("assistant", "user")
    if sum(map(entry_tokens, [*FRONT, *older, question])) <= room:
        assert kept == older


def test_the_cut_stays_put_for_several_turns_so_that_prefixes_are_cached():
    entries = transcript([[10, 10]] * 200)
    firsts = [fit([], entries[: n + 1], 1, 2000)[0].id for n in range(200, 360, 2)]
    assert 0 < sum(a != b for a, b in pairwise(firsts)) <= 10


def test_a_message_too_large_is_refused_with_both_sizes():
    with pytest.raises(Refused, match=r"about 1,435 tokens long.*only 100\."):
        fit([], [Entry("q", "user", "word " * 1000)], 1, 100)


def test_a_sessions_key_is_its_room_and_thread():
    assert (session_key("!r"), session_key("!r", "$t")) == ("!r", "!r\r$t")


def test_an_old_message_that_can_never_fit_does_not_hide_those_before_it():
    entries = transcript([[1, 1], [5000, 1], [1, 1]])[:-1]
    assert [entry.id for entry in fit([], entries, 1, 100)] == ["0", "1", "3", "4"]
