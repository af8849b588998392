"""Names and commands in what people type."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cornbot.chat.message_parsing import ParsedMessage, names_of, parse_text

NAMES = names_of("@cornbot:example.org", "Corn (bot)")
COMMANDS = {"clear", "help", "model"}


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("/clear", ParsedMessage("", False, "clear")),
        ("//CLEAR ", ParsedMessage("", False, "clear")),
        ("!model big one", ParsedMessage("big one", False, "model")),
        ("cornbot: clear", ParsedMessage("", True, "clear")),
        ("@cornbot:example.org /model big", ParsedMessage("big", True, "model")),
        ("Corn (bot), Help", ParsedMessage("", True, "help")),
        (
            "[Corn (bot)](https://matrix.to/#/@cornbot:example.org) clear",
            ParsedMessage("", True, "clear"),
        ),
        ("cornbot: help me pack", ParsedMessage("help me pack", True)),
        ("cornbot is great", ParsedMessage("cornbot is great", True)),
        ("cornbot?", ParsedMessage("cornbot?", True)),
        ("clear", ParsedMessage("clear")),
        ("/etc/hosts is empty", ParsedMessage("/etc/hosts is empty")),
        ("/clearly not", ParsedMessage("/clearly not")),
        ("cornbots: clear", ParsedMessage("cornbots: clear")),
        ("@cornbot:other.example clear", ParsedMessage("@cornbot:other.example clear")),
    ],
)
def test_what_is_understood(typed, said):
    assert parse_text(typed, NAMES, COMMANDS) == said


pieces = st.sampled_from(["cornbot", ":", " ", "/", "!", "clear", "\n", "@"]) | st.text(max_size=4)


@given(st.lists(pieces, max_size=8).map("".join))
def test_nothing_but_a_name_or_a_command_is_ever_taken_off(typed):
    said = parse_text(typed, NAMES, COMMANDS)
    assert typed.strip().endswith(said.text)
    assert said.named or said.command or said.text == typed.strip()
    assert said.command in (None, *COMMANDS)
