"""Turn Markdown into the content of a Matrix message, with a plain body and HTML."""

import re
from collections.abc import Sequence
from html import unescape
from itertools import groupby

from markdown_it.token import Token

from cornbot.core.ids import Json
from cornbot.matrix.markdown_parser import CODE_SPAN, INLINE_MATHS, MAX_NESTING, parse
from cornbot.matrix.markdown_to_html import to_html

# Old push rules notify everyone if the body contains "@room". An invisible word joiner after the
# "@" stops them from matching, and does not change what people see.
_JOINER = "\u2060"
_ROOM = r"(?=room(?![a-z0-9]))"
_PING = re.compile(f"@{_ROOM}", re.IGNORECASE | re.ASCII)
_HIDDEN_PING = re.compile(f"@{_JOINER}{_ROOM}", re.IGNORECASE | re.ASCII)
_UNSENDABLE = re.compile("[\x00\ud800-\udfff]")
_ESCAPE = re.compile(
    f"{CODE_SPAN.pattern}|{INLINE_MATHS.pattern}"
    r"|\\(?P<escaped>[!-/:-@\[-`{-~])|(?P<entity>&#\d{1,3};)"
)
_NAMED_ENTITY = re.compile(r"(?<!\\)&(?!#\d{1,3};)#?\w{1,32};")
_MARKUP = re.compile(
    r"[\\`*~|$<\[\]]|&(?=[#\w]|\Z)|(?<![^\W_])_|_(?![^\W_])|!\Z|#(?!\w)"
    r"|^[>+=:-]|^[^\S\n]|[^\S\n]$|(?<=\d)[.)](?!\S)",
    re.MULTILINE,
)


def render(markdown: str) -> Json:
    """Return the content, without a `msgtype`. Any text is accepted, even a partial draft."""
    text = normalise(markdown).strip("\n").rstrip()
    tokens = parse(text)
    content: Json = {"body": _hide_room_ping(_plain_body(text, tokens)), "m.mentions": {}}
    # The parser drops what is nested too deep; the plain body still has it.
    if any(map(_is_formatted, tokens)) and all(token.level < MAX_NESTING - 1 for token in tokens):
        # A single paragraph is sent without <p>, because clients would add margins around it.
        bare = len(tokens) == 3 and tokens[0].type == "paragraph_open"
        content["format"] = "org.matrix.custom.html"
        content["formatted_body"] = to_html(tokens[1:2] if bare else tokens, _hide_room_ping)
    return content


def escape_markdown(text: str) -> str:
    """Return Markdown that shows `text` as it is. Use it outside code spans and fences."""
    return _MARKUP.sub(_escape, normalise(text))


def code_block(text: str) -> str:
    """Return a code block that nothing in `text` can close."""
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def unhide_room_ping(body: str) -> str:
    """Undo the hiding of `@room` in a body, when the bot reads its own answers back."""
    return _HIDDEN_PING.sub("@", body)


def normalise(text: str) -> str:
    """Convert all line ends to LF, and replace the characters that a homeserver would refuse."""
    return _UNSENDABLE.sub("\ufffd", text).replace("\r\n", "\n").replace("\r", "\n")


def _escape(match: re.Match[str]) -> str:
    char = match[0]
    if char.isspace() and not char.isascii():
        return char
    # A backslash before a bracket would open a formula.
    return f"&#{ord(char)};" if char in "[])" or char.isspace() else "\\" + char


def _hide_room_ping(text: str) -> str:
    return _PING.sub("@" + _JOINER, text)


def _is_formatted(token: Token) -> bool:
    if token.type == "inline":
        return bool(_NAMED_ENTITY.search(token.content)) or any(
            child.type not in ("text", "softbreak") for child in token.children or ()
        )
    return token.tag != "p"


def _plain_body(text: str, tokens: Sequence[Token]) -> str:
    """Return the Markdown itself, without the escapes that only a parser needs."""
    if "\\" not in text and "&#" not in text:
        return text
    verbatim = {
        number
        for token in tokens
        if token.map and token.type in ("fence", "code_block", "maths_block")
        for number in range(*token.map)
    }
    pieces = []
    for is_code, lines in groupby(enumerate(text.split("\n")), lambda line: line[0] in verbatim):
        piece = "\n".join(line for _, line in lines)
        pieces.append(piece if is_code else _ESCAPE.sub(_unescape, piece))
    return "\n".join(pieces)


def _unescape(match: re.Match[str]) -> str:
    if match["entity"]:
        return unescape(match["entity"])
    return match["escaped"] or match[0]
