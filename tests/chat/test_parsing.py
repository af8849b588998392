"""Names and commands in what people type."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cornbot.chat.parsing import Said, names_of, understand

NAMES = names_of("@cornbot:example.org", "Corn (bot)")
COMMANDS = {"clear", "help", "model"}


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("/clear", Said("", False, "clear")),
        ("//CLEAR ", Said("", False, "clear")),
        ("!model big one", Said("big one", False, "model")),
        ("cornbot: clear", Said("", True, "clear")),
        ("@cornbot:example.org /model big", Said("big", True, "model")),
        ("Corn (bot), Help", Said("", True, "help")),
        ("[Corn (bot)](https://matrix.to/#/@cornbot:example.org) clear", Said("", True, "clear")),
        ("cornbot: help me pack", Said("help me pack", True)),
        ("cornbot is great", Said("cornbot is great", True)),
        ("cornbot?", Said("cornbot?", True)),
        ("clear", Said("clear")),
        ("/etc/hosts is empty", Said("/etc/hosts is empty")),
        ("/clearly not", Said("/clearly not")),
        ("cornbots: clear", Said("cornbots: clear")),
        ("@cornbot:other.example clear", Said("@cornbot:other.example clear")),
    ],
)
def test_what_is_understood(typed, said):
    assert understand(typed, NAMES, COMMANDS) == said


pieces = st.sampled_from(["cornbot", ":", " ", "/", "!", "clear", "\n", "@"]) | st.text(max_size=4)


@given(st.lists(pieces, max_size=8).map("".join))
def test_nothing_but_a_name_or_a_command_is_ever_taken_off(typed):
    said = understand(typed, NAMES, COMMANDS)
    assert typed.strip().endswith(said.text)
    assert said.named or said.command or said.text == typed.strip()
    assert said.command in (None, *COMMANDS)
