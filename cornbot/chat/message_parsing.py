"""What a person's message says to the bot: its name, a command, the rest."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from cornbot.core.ids import UserId, localpart_of
from cornbot.matrix.events import ATTACHMENTS, RoomMessage

_COMMAND = re.compile(r"(//?|!)?([A-Za-z]+)(?:\s+(.*))?", re.DOTALL)
_KINDS = {"m.image": "picture", "m.file": "file", "m.audio": "audio", "m.video": "video"}


@dataclass(frozen=True, slots=True)
class ParsedMessage:
    text: str
    """For a command, its argument."""
    named: bool = False
    """Whether it opens with the bot's name."""
    command: str | None = None


def names_of(bot: UserId, display_name: str) -> list[str]:
    local = localpart_of(bot)
    return [bot, f"@{display_name}", display_name, f"@{local}", local]


def parse_text(text: str, names: Iterable[str], commands: Collection[str]) -> ParsedMessage:
    text = text.strip()
    either = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    # Some clients write a pill into the plain body as a Markdown link.
    name = rf"\[(?:{either})\]\(https://matrix\.to/[^\s)]*\)|(?:{either})"
    opening = re.match(rf"(?:{name})(?:\s*([:,])(?!\w)|\s|[?!.]*$|([:,])(?=\w+$))\s*", text, re.I)
    rest = text[opening.end() :] if opening else text
    if (typed := _COMMAND.fullmatch(rest)) and typed[2].lower() in commands:
        prefix, word, argument = typed.groups()
        if prefix or (opening and not argument):
            return ParsedMessage(argument or "", bool(opening), word.lower())
    # Without a colon the name may be part of the sentence.
    addressed = opening and rest and (opening[1] or opening[2] or text[0] in "@[")
    return ParsedMessage(rest if addressed else text, bool(opening))


def parse_message(
    message: RoomMessage, names: Iterable[str], commands: Collection[str]
) -> ParsedMessage:
    """The live path and backfill both read a message through this."""
    if message.msgtype == "m.emote":
        return ParsedMessage(f"*{message.text.strip()}*")
    if message.msgtype == "m.location":
        return ParsedMessage(f"[location: {message.content.get('geo_uri')}] {message.text}")
    if message.msgtype not in ATTACHMENTS:
        return parse_text(message.text, names, commands)
    name = message.content.get("filename")
    # A voice message's body is a stand-in for clients that cannot play it.
    is_voice = "org.matrix.msc3245.voice" in message.content
    captioned = isinstance(name, str) and name != message.text and not is_voice
    caption = parse_text(message.text if captioned else "", names, ())
    label = f"[{_KINDS[message.msgtype]}: {name if captioned else message.text}]"
    return ParsedMessage(f"{label}\n{caption.text}".strip(), caption.named)
