import encodings.aliases
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cornbot.core.text_decoding import DecodedText, decode_text, decode_unicode

LETTER = "Grüße aus Köln. Wir müssen über die Straße gehen, während es schön ist.\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_unicode_is_not_a_guess(encoding):
    decoded = decode_text(LETTER.replace("\n", "\r\n").encode(encoding))
    assert (decoded.text, decoded.is_guess) == (LETTER, False)


def test_an_old_encoding_is_read_and_marked_as_a_guess():
    assert decode_text(LETTER.encode("cp1252")) == DecodedText(LETTER, "cp1252", is_guess=True)


@given(st.sampled_from(["", "BM", "GIF89a", "~{abcd~}"]), st.text().filter(str.isprintable))
def test_utf8_comes_back_unchanged_whatever_it_looks_like(start, rest):
    assert decode_text((start + rest).encode()).text == start + rest
    assert decode_unicode((start + rest).encode()) == start + rest


@pytest.mark.parametrize(
    "template", ["# coding: {}\n", '<meta charset="{}">', "\x1b[32m{}\x1b[0m", "\x1b$B{}\x1b(B"]
)
def test_ascii_comes_back_unchanged_whatever_encoding_it_mentions(template):
    names = set(encodings.aliases.aliases.values())
    for name in sorted(name for name in names if not name.startswith(("utf_16", "utf_32"))):
        text = template.format(name) + string.punctuation + string.ascii_letters
        assert decode_text(text.encode()) == DecodedText(text, "utf-8", is_guess=False)


def test_a_picture_is_binary_and_a_letter_is_not():
    assert decode_text(b"\x89PNG\r\n\x1a\n" + bytes(range(256))).is_binary
    assert not decode_text(LETTER.encode("utf-16")).is_binary
