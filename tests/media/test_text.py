import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cornbot.media.errors import UnreadableError
from cornbot.media.file_types import FileType, detect_file_type
from cornbot.media.text_files import read_text

WESTERN = "Crème brûlée für 5 € – “très bien”…"
RUSSIAN = "Съешь ещё этих мягких французских булок, да выпей же чаю. Это обычный текст."
JAPANESE = "これは日本語で書かれた普通の文章です。明日の会議は午後三時から始まります。"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((WESTERN, name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")),
        ("café", "cp1252"),
        (RUSSIAN, "utf-16-le"),
        (RUSSIAN, "cp1251"),
        ("Да, он ещё не был у нас", "cp1251"),
        ("Zażółć gęślą jaźń, proszę pana. Już późno.", "cp1250"),
        ("La niña llegó mañana.", "cp1252"),
        (JAPANESE, "cp932"),
        ("BMW and ID3 are names, and %PDF-1.4 starts a PDF", "ascii"),
    ],
)
def test_text_is_read_in_the_encoding_it_was_saved_in(text, encoding):
    data = text.encode(encoding)
    assert detect_file_type(data) is FileType.OTHER
    assert read_text(data, 1000).text == text


@pytest.mark.parametrize("shift", range(3))
def test_the_start_of_a_long_utf8_file_is_not_a_guess(shift):
    decoded = read_text(("a" * shift + JAPANESE * 2000).encode(), 1000)
    assert not decoded.is_guess and JAPANESE in decoded.text


def test_a_log_with_colour_codes_or_a_zero_byte_is_text():
    coloured, plain = "\x1b[32mINFO\x1b[0m started\n" * 20, "The service has started.\n" * 20
    assert read_text(coloured.encode(), 1000).text == coloured
    assert read_text(f"{plain}\0".encode(), 1000).text == plain


def test_utf8_with_a_bad_byte_is_marked_as_a_guess():
    assert read_text((WESTERN * 5).encode() + b"\xff", 1000).is_guess


@pytest.mark.parametrize("data", [random.Random(1).randbytes(5000), bytes(5000), b"PK\3\4\x14\0\0"])
def test_a_binary_file_is_refused(data):
    with pytest.raises(UnreadableError, match="not a kind of file"):
        read_text(data, 1000)


@settings(derandomize=True, deadline=None)
@given(
    st.text(st.characters(categories=["L", "N", "P", "Zs"])),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.integers(0, 50),
)
def test_unicode_comes_back_whole_up_to_the_limit(text, encoding, limit):
    assert read_text(text.encode(encoding), limit).text == text[: limit + 1]
