"""What an operator is shown of a call, and how their answer is read."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cornbot.features.approvals.decisions import decision_in
from cornbot.features.approvals.request_message import render_arguments
from cornbot.matrix.markdown_parser import parse

TRICKY = st.text(st.sampled_from('`\n\t a<>*~\u202e\u200b\r\x1b\\"é'), max_size=30)


@given(st.dictionaries(TRICKY, TRICKY | st.lists(TRICKY, max_size=2), min_size=1, max_size=3))
def test_a_question_shows_every_value_whole_and_nothing_invisible(arguments):
    markdown = render_arguments(arguments)
    assert markdown.replace("\n", "").replace("\t", "").isprintable()
    shown = [token.content[:-1] for token in parse(markdown) if token.type == "fence"]
    for text, key in zip(shown, sorted(arguments), strict=True):
        assert text == arguments[key] or json.loads(text) == arguments[key]


@pytest.mark.parametrize(
    "padding",
    [" " * 300, "\t" * 9, "\n" * 200, "\n " * 200, "\n" + " " * 300, " \ufe0f" * 99]
    + [blank * 300 for blank in "\u2800\u3164\uffa0\u115f\u1160"],
    ids=lambda padding: ascii(padding[:2]),
)
def test_padding_cannot_push_part_of_a_call_out_of_sight(padding):
    command = f"ls \\{padding}; rm notes"
    for value in command, [command]:
        [block] = (
            t.content for t in parse(render_arguments({"command": value})) if t.type == "fence"
        )
        assert json.loads(block) == value
        assert block.isascii() and " " * 16 not in block


def test_ordinary_text_is_shown_as_it_is_with_its_size():
    code = "def love():\n\n\n        return '❤️'"
    assert (
        render_arguments({"content": code})
        == f"content (4 lines, 33 characters):\n```\n{code}\n```"
    )


@pytest.mark.parametrize(
    ("text", "decision"),
    [
        ("👍🏿", "allow"),
        (" Yes! ", "allow"),
        ("♾️", "always"),
        ("yes, always", "always"),
        ("👎🏻\ufe0f", "deny"),
        ("NO.", "deny"),
        ("yes?", None),
        ("yes, but not that file", None),
        ("👍👎", None),
    ],
)
def test_only_a_plain_answer_decides(text, decision):
    assert decision_in(text) == decision
