"""When drafts are shown."""

from hypothesis import given
from hypothesis import strategies as st

from cornbot.chat import streaming


def test_an_answer_opens_with_a_whole_sentence_or_after_two_seconds():
    assert streaming.opening_words("Yes. It", 0.6) is None
    assert streaming.opening_words("Yes. It", 0.7) == "Yes."
    assert streaming.opening_words("はい。それ", 0.7) == "はい。"
    assert streaming.opening_words("1. Take 3.5 cups", 1.9) is None
    assert streaming.opening_words("1. Take 3.5 cups", 2.0) == "1. Take 3.5 cups"
    assert streaming.opening_words(" \n", 60) is None


def test_gaps_grow_and_allow_thirty_edits_at_most():
    gaps = [streaming.draft_interval(sent) for sent in range(1, 100)]
    assert gaps == sorted(gaps)
    assert sum(gap < float("inf") for gap in gaps) + 1 <= 30


@given(st.text(), st.floats(0, 5))
def test_an_opening_is_a_beginning_of_the_text(text, waited):
    words = streaming.opening_words(text, waited)
    assert words is None or (text.startswith(words) and words.strip())
