"""Read a person's message: whether it names the bot, whether it is a command, and its text.

The router and the backfill both use `parse_message`, so a message means the same to both.
"""

import difflib
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from cornbot.core.ids import UserId, localpart_of
from cornbot.core.json_access import list_at
from cornbot.matrix.events import ATTACHMENTS, GALLERIES, RoomMessage

_COMMAND = re.compile(r"(//?|!)?([A-Za-z]+)(?:\s+(.*))?", re.DOTALL)
_KINDS = {"m.image": "picture", "m.file": "file", "m.audio": "audio", "m.video": "video"}
# "hlep" is exactly this similar to "help".
_TYPO_SIMILARITY = 0.75
_MAX_LINKS = 20


@dataclass(frozen=True, slots=True)
class ParsedMessage:
    text: str
    """The message without the bot's name. For a command, its argument."""
    named: bool = False
    """Whether it begins with the bot's name."""
    command: str | None = None
    unknown_command: str | None = None
    """The word, if the message looks like a command that was mistyped."""

    @property
    def is_for_model(self) -> bool:
        return bool(self.text) and not (self.command or self.unknown_command)


def names_of(bot: UserId, display_name: str) -> list[str]:
    """Return the ways in which people and their clients write the bot's name. Its id is first."""
    localpart = localpart_of(bot)
    # FluffyChat puts a name in brackets if it is more than one word.
    return [bot, f"@[{display_name}]", f"@{display_name}", display_name, f"@{localpart}", localpart]


def closest_command(word: str, commands: Iterable[str]) -> str | None:
    """Return the command that `word` is probably a misspelling of."""
    candidates = [name for name in commands if abs(len(name) - len(word)) <= 1]
    return next(iter(difflib.get_close_matches(word, candidates, 1, _TYPO_SIMILARITY)), None)


def parse_text(text: str, names: Iterable[str], commands: Collection[str]) -> ParsedMessage:
    """Split the bot's name and a command off the start of a text."""
    text = text.strip()
    after_name = r"(?:\s*([:,])(?!\w)|\s|[?!.]*$|([:,])(?=\w+$)|(?<=\])(?=!))\s*"
    opening = re.match(_name_pattern(names) + after_name, text, re.IGNORECASE)
    rest, named = text[opening.end() :] if opening else text, bool(opening)
    if typed := _COMMAND.fullmatch(rest):
        prefix, word, argument = typed[1], typed[2].lower(), typed[3] or ""
        if word in commands and (prefix or (named and not argument)):
            return ParsedMessage(argument, named, word)
        # A sentence that begins with a slash, such as "/news is empty", is about a path.
        is_path = prefix == "/" and len(argument.split()) > 1
        if prefix and not is_path and closest_command(word, commands):
            return ParsedMessage(rest, named, unknown_command=word)
    # Without a colon the name may be part of the sentence.
    strip_name = opening and rest and (opening[1] or opening[2] or text[0] in "@[")
    return ParsedMessage(rest if strip_name else text, named)


def parse_message(
    message: RoomMessage, names: Sequence[str], commands: Collection[str]
) -> ParsedMessage:
    """Read a message of any type. `names` is what `names_of` returned."""
    is_mentioned = names[0] in message.mentions
    if is_mentioned:
        # A mention link (a "pill") may show the bot's former name, or a name that only the sender
        # uses.
        labels = [link.label for link in message.links if link.user == names[0]]
        names = [*names, *labels[:_MAX_LINKS]]
    parsed = _parse_body(message, names, commands)
    # In "!clear @cornbot", the mention says which bot is meant and is no argument.
    if parsed.command and is_mentioned and re.fullmatch(_name_pattern(names) + ":?", parsed.text):
        return replace(parsed, text="")
    if parsed.is_for_model:
        return replace(parsed, text="\n".join([parsed.text, *_hidden_links(message)]))
    return parsed


def _name_pattern(names: Iterable[str]) -> str:
    any_name = "|".join(map(re.escape, sorted(filter(None, names), key=len, reverse=True)))
    # Some clients write a pill into the plain body as a Markdown link.
    return rf"(?:\[(?:{any_name})\]\(https://matrix\.to/[^\s)]*\)|{any_name})"


def _parse_body(
    message: RoomMessage, names: Iterable[str], commands: Collection[str]
) -> ParsedMessage:
    if message.msgtype == "m.emote":
        return ParsedMessage(f"*{message.text.strip()}*")
    if message.msgtype == "m.location":
        return ParsedMessage(f"[location: {message.content.get('geo_uri')}] {message.text}")
    if message.msgtype in GALLERIES:
        count = len(list_at(message.content, "itemtypes"))
        label = f"[a gallery of {count} pictures or files, which you cannot see]"
        caption = parse_text(message.text, names, ())
    elif message.msgtype in ATTACHMENTS:
        name = message.content.get("filename")
        # A voice message's body is a stand-in for clients that cannot play it.
        is_voice = "org.matrix.msc3245.voice" in message.content
        has_caption = isinstance(name, str) and name != message.text and not is_voice
        label = f"[{_KINDS[message.msgtype]}: {name if has_caption else message.text}]"
        caption = parse_text(message.text if has_caption else "", names, ())
    else:
        return parse_text(message.text, names, commands)
    return ParsedMessage(f"{label}\n{caption.text}".strip(), caption.named)


def _hidden_links(message: RoomMessage) -> list[str]:
    """Return a line for each link to the web whose address the plain body lacks."""
    labels = {
        link.url: link.label
        for link in message.links
        if link.is_web and link.url.partition("://")[2].rstrip("/") not in message.text
    }
    return [f'Link "{label}": {url}' for url, label in labels.items()][:_MAX_LINKS]
