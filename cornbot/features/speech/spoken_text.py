"""Turn an answer's Markdown into text that is worth reading aloud."""

import re

from markdown_it import MarkdownIt

MAX_CHARS = 4000
"""OpenAI accepts up to 4,096 characters, which is over four minutes of speech."""

# Parsing time grows with the input, and far less than this is spoken.
_MAX_PARSED_CHARS = 10 * MAX_CHARS
_SPOILER = re.compile(r"\|\|[^|\n]+\|\|")
_ADDRESS = re.compile(r"https?://([^\s/]+)\S*")


def to_spoken_text(markdown: str) -> str:
    """Leave out markup, code blocks and spoilers, and shorten each address to its host."""
    parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    sentences = []
    for block in parser.parse(markdown[:_MAX_PARSED_CHARS]):
        words = "".join(
            " " if token.type.endswith("break") else token.content for token in block.children or ()
        )
        words = " ".join(_ADDRESS.sub(r"\1", _SPOILER.sub("", words)).split())
        if any(map(str.isalnum, words)):
            # Without a full stop, a voice runs headings and list items together.
            sentences.append(f"{words}." if words[-1].isalnum() else words)
    return " ".join(sentences)


def shorten(text: str) -> str:
    """Cut `text` to `MAX_CHARS`, at the end of a sentence if one ends in the second half."""
    if len(text) <= MAX_CHARS:
        return text
    end = max(text.rfind(mark, MAX_CHARS // 2, MAX_CHARS) for mark in (". ", "! ", "? ", "。"))
    return text[: end + 1 if end > 0 else MAX_CHARS]
