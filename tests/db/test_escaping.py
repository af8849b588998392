"""Any Python string can be stored."""

from hypothesis import given
from hypothesis import strategies as st

from cornbot.db.text_escaping import escape, unescape

pieces = st.sampled_from(["\x00", "\ud800", "\udfff", "\uffff", "0000", "d800", "ffff", "é"])
texts = st.lists(pieces | st.text(max_size=3)).map("".join)


@given(texts)
def test_escaped_text_is_storable_and_comes_back_whole(text):
    (stored,) = escape([text])
    assert b"\x00" not in stored.encode()
    assert unescape((stored,)) == (text,)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\x00\uffff")))
def test_ordinary_text_is_stored_as_it_is(text):
    assert escape([text]) == [text]
