"""Changing the caption of an attachment that has been read."""

from hypothesis import given
from hypothesis import strategies as st

from cornbot.chat.attachment_label_parsing import CUT, corrected
from cornbot.matrix.render import code_block

texts = st.lists(st.sampled_from(["a", " ", "\n", "`", "```", "(file: x)", "]"])).map("".join)
read = st.one_of(
    texts.map(lambda text: f"(file: a.txt)\n{code_block(text.rstrip())}"),
    st.sampled_from(
        [
            "(picture: a (1).png)",
            "(voice message, transcribed) Hello",
            f"(voice message, transcribed) Hello{CUT}",
            "(The attachment a.zip could not be read. It is empty.)",
        ]
    ),
)


@given(read, texts, texts)
def test_only_the_caption_changes(attachment, old, new):
    stored, edited = f"{attachment}\n{old}".strip(), f"[file: a.txt]\n{new}".strip()
    assert corrected(stored, edited) == f"{attachment}\n{new}".strip()


def test_any_other_text_is_replaced_whole():
    assert corrected("(picture: a.png)\nOld", "New") == "New"
    assert corrected("[file: a.txt]\nOld", "[file: a.txt]\nNew") == "[file: a.txt]\nNew"
