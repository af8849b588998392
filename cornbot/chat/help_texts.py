"""The texts that tell people how to use the bot: `!help`, and the hint for an unknown command."""

from collections.abc import Iterator

from cornbot.chat.message_parsing import closest_command
from cornbot.command_types import Command, CommandTable
from cornbot.config.settings import Settings


def overview(commands: CommandTable, settings: Settings) -> str:
    """Return `!help`: what people can do, the common commands, and then the other commands."""
    available = sorted(commands.available(settings), key=lambda command: command.names)
    abilities = [*_without_a_command(settings), *(command.ability for command in available)]
    common = [f"- {_summary(command)}" for command in available if command.common]
    others = [f"- {_summary(command)}" for command in available if not command.common]
    return "\n\n".join(
        filter(
            None,
            [
                "Ask me anything, in your own words. Each thread is its own conversation.",
                _section("I can also:", [f"- {each}" for each in abilities if each]),
                _section("Common commands:", common),
                _section("More commands:", others),
                "For more about a command, write its name after `!help`, as in `!help retry`.",
            ],
        )
    )


def about(name: str, commands: CommandTable, settings: Settings) -> str:
    """Return `!help NAME`."""
    name = name.strip().lstrip("!/").lower()
    command = commands.by_name.get(name)
    if command is None:
        return unknown_command(name, commands, settings)
    if not command.is_available(settings):
        return f"`!{name}` is turned off on this bot."
    return f"{_summary(command)}.\n\n{command.help_text}".strip()


def unknown_command(name: str, commands: CommandTable, settings: Settings) -> str:
    """Return the answer to a command that does not exist. It never repeats what was typed."""
    names = [each for command in commands.available(settings) for each in command.names]
    if meant := closest_command(name, names):
        return f"I don't know that command. Did you mean `!{meant}`?"
    return "I don't know that command. `!help` lists the ones I have."


def _without_a_command(settings: Settings) -> Iterator[str]:
    """Yield the bot's abilities that need no command, such as reading a picture that is sent."""
    yield "read the pictures and documents that you send"
    if settings.voice:
        yield "listen to voice messages"
    if settings.web:
        yield "read links and search the web" if settings.web.search else "read links"


def _summary(command: Command) -> str:
    name, *aliases = command.names
    call = f"!{name} {command.usage}".strip()
    also = f" (also {', '.join(f'`!{alias}`' for alias in aliases)})" if aliases else ""
    return f"`{call}`: {command.summary}{also}"


def _section(heading: str, lines: list[str]) -> str:
    return "\n".join([heading, "", *lines]) if lines else ""
