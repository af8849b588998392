from hypothesis import given
from hypothesis import strategies as st

from cornbot.core.entry import Entry
from cornbot.fold.summaries import older_turns, within
from cornbot.sessions.tokens import entry_tokens, text_tokens

turns = st.lists(st.tuples(st.integers(1, 3), st.integers(1, 200)), max_size=12)


@given(turns, st.integers(0, 800), st.integers(0, 800))
def test_only_whole_older_turns_are_summarised(shapes, kept, batch):
    entries = [
        Entry("id", role, "word " * words)
        for questions, words in shapes
        for role in ["user"] * questions + ["assistant"]
    ]
    older = older_turns(entries, kept, batch)
    assert bool(older) == (len(shapes) > 1 and sum(map(entry_tokens, entries)) > kept)
    if older:
        assert older[-1].role == "assistant" and len(older) < len(entries)
        one_turn = sum(entry.role == "assistant" for entry in older) == 1
        assert one_turn or sum(map(entry_tokens, older)) <= batch


@given(st.text(), st.integers(1, 60), st.integers(10, 300))
def test_a_text_is_shortened_only_when_it_must_be(unit, repeats, tokens):
    text = unit * repeats
    assert text_tokens(within(text, tokens)) <= tokens
    assert (within(text, tokens) == text) == (text_tokens(text) <= tokens)
