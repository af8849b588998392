import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cornbot.matrix import split_markdown as splitting
from cornbot.matrix.markdown_parser import parse
from cornbot.matrix.render import render


def split(text):
    parts = splitting.split(text)
    assert all(part.content == render(part.markdown) for part in parts)
    return [part.markdown for part in parts]


def fits_as_an_encrypted_edit(part):
    return len(json.dumps({"m.new_content": render(part)})) * 4 / 3 + 8192 + 2048 < 65536


def code_in(text):
    return [token for token in parse(text) if token.type in ("fence", "code_block")]


@pytest.mark.parametrize("text", ["", "Hello", "A **long** line. " * 300])
def test_what_fits_is_left_alone(text):
    assert split(text) == [text]


def test_prose_is_cut_between_paragraphs_and_earlier_parts_stay_as_it_grows():
    text = "".join(f"**Paragraph {n}** {'word ' * 60}\n\n" for n in range(200))
    parts = split(text)
    assert "".join(parts) == text
    assert len(parts) > 2 and all(part.startswith("**Paragraph") for part in parts)
    assert split(text + "more " * 4000)[: len(parts) - 1] == parts[:-1]


def test_a_long_table_repeats_its_header():
    text = "| Name | Size |\n|---|---|\n" + "".join(f"| file{n} | {n} |\n" for n in range(1500))
    parts = split(text)
    assert len(parts) > 1 and all(part.startswith("| Name | Size |\n|---|---|\n") for part in parts)
    assert sum(part.count("file") for part in parts) == 1500


@pytest.mark.parametrize(
    "text",
    [
        "😀" * 20_000,
        '`<"&' * 5_000,
        "`" * 40_000,
        "\x01" * 20_000 + "*a*",
        "|" + "😀" * 58 + "|b|\n|-|-|\n" + "a|b\n" * 1_000,
        "```" + "x" * 40_000,
    ],
    ids=["emoji", "escapes", "ticks", "controls", "labels", "info"],
)
def test_hostile_text_fits_in_a_bounded_number_of_parts(text):
    parts = split(text)
    assert all(map(fits_as_an_encrypted_edit, parts))
    assert len("".join(parts)) >= len(text) and len(parts) < 50


NESTS = [
    ("", ""),
    ("> ", "> "),
    ("1. a\n   - b\n     ", "     "),
    ("- ", "  "),
    ("> 10. ", ">     "),
]
blocks = st.tuples(
    st.sampled_from(NESTS),
    st.sampled_from(["```", "````", "~~~"]),
    st.lists(st.sampled_from([0, 1, 3, 8, 150]), min_size=1, max_size=25),
    st.booleans(),
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(blocks, min_size=1, max_size=4))
def test_code_stays_code_and_prose_stays_prose(document):
    text, numbers = "", iter(range(10**6))
    for (first, indent), fence, lengths, is_code in document:
        mark = "C" if is_code else "P"
        lines = [" ".join(f"{mark}{next(numbers)};" for _ in range(n)) for n in lengths]
        lines = [fence + "py", *lines, fence] if is_code else ["start", *lines]
        text += "Next\n\n" + first + f"\n{indent}".join(lines) + "\n\n"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(splitting, "_LONGEST_PART", 400)
        parts = split(text)
    assert re.findall(r"[CP]\d+;", "".join(parts)) == re.findall(r"[CP]\d+;", text)
    code = [token for part in parts for token in code_in(part)]
    assert all(token.info == "py" for token in code)
    assert "".join(token.content for token in code).split() == re.findall(r"C\d+;", text)
