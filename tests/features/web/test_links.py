"""Finding addresses as people type them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cornbot.features.web.conversation_links import KnownAddresses, find_links, links_to_read

PIECES = [
    *"()[]<>.,:/@#%?\\ \n`é。\0\ud800",
    "https://",
    "www.",
    "a.test",
    "[::1]",
    "99999",
    "xn--",
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("See https://a.test/x, or (https://b.test/y).", ["https://a.test/x", "https://b.test/y"]),
        ("[a](https://a.test/1),[b](https://a.test/2)", ["https://a.test/1", "https://a.test/2"]),
        ("https://a.test/Corn_(plant)#History?", ["https://a.test/Corn_(plant)"]),
        ("看https://a.test/x，然后呢", ["https://a.test/x"]),
        ("**WWW.A.test/x?q=1&r=2**", ["https://www.a.test/x?q=1&r=2"]),
        ("<http://[::1]:8080/x>", ["http://[::1]:8080/x"]),
        ("Why does `curl http://a.test/` fail?\n```\nhttps://b.test/\n```", []),
        ("https://matrix.to/#/@kim:a.test setup.py file:///etc/hosts ftp://a.test", []),
    ],
)
def test_links_are_found_without_the_punctuation_around_them(text, expected):
    assert list(map(str, links_to_read(text))) == expected


def test_the_model_may_spell_an_address_loosely_but_can_add_nothing_to_it():
    known = KnownAddresses()
    known.add_typed("Try news.test or http://a.test/x/ and mail kim@mail.test")
    assert str(known.find("https://www.a.test/x#secret").url) == "http://a.test/x/"
    assert str(known.find("http://news.test/").url) == "https://news.test"
    for other in ["a.test/x?s=1", "a.test/x/s", "s.a.test/x", "a.test:81/x", "a.test", "mail.test"]:
        assert known.find(other) is None
    assert known.find("https://secret@a.test/x").url.user is None


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_link_that_is_found_is_a_web_address_that_can_be_opened(tail):
    text, known = f"https://{tail} http://a.test/{tail}", KnownAddresses()
    known.add_typed(text)
    for url in find_links(text):
        assert url.scheme in ("http", "https") and url.host
        assert known.find(str(url))


def test_only_the_first_thousand_links_of_a_text_are_looked_at():
    assert len(find_links(" ".join(f"http://a.test/{n}" for n in range(5000)))) == 1000
