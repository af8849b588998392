"""What `!help` and the greeting tell people."""

from types import SimpleNamespace

import pytest

from cornbot.chat import help_texts
from cornbot.chat.greeting import greeting
from cornbot.command_types import Command, CommandTable
from cornbot.config.settings import WebSettings
from cornbot.matrix.room_state_view import Room
from tests.runtime.harness import open_harness


@pytest.fixture
def commands():
    """A feature that is on, and one that is off."""
    table = CommandTable()
    table.append(Command(("archive",), "Rarely needed", None))
    table.append(Command(("stop", "halt"), "Stops", None, common=True, help_text="Or react."))
    for name, is_on in ("memory", True), ("image", False):
        command = Command(
            (name,),
            f"Sets {name}",
            None,
            is_available=lambda _, is_on=is_on: is_on,
            ability=f"use my {name}",
            greeting=lambda _, room, name=name: f"I use {name} in {room}.",
        )
        table.append(command)
    return table


def test_help_gives_abilities_then_common_commands_and_leaves_out_what_is_off(commands):
    text = help_texts.overview(commands, SimpleNamespace(voice=None, web=WebSettings()))
    order = [text.index(part) for part in ("use my memory", "`!stop`", "`!archive`", "`!memory`")]
    assert order == sorted(order) and "image" not in text
    assert "read links" in text and "search" not in text and "voice" not in text


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("!Halt", "`!stop`: Stops (also `!halt`).\n\nOr react."),
        ("image", "`!image` is turned off on this bot."),
        ("memroy", "I don't know that command. Did you mean `!memory`?"),
        ("imgae", "I don't know that command. `!help` lists the ones I have."),
    ],
)
def test_help_on_one_command(commands, name, answer):
    assert help_texts.about(name, commands, None) == answer


async def test_the_greeting_says_what_the_features_that_are_on_want_known(commands, tmp_path):
    async with open_harness(tmp_path) as harness:
        text = await harness.db.read(lambda tx: greeting(None, commands, Room(tx, "!a"), "@bot:x"))
    assert "I use memory in !a." in text and "image" not in text
