"""Turn parsed Markdown into the subset of HTML that Matrix clients show."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from html import escape
from itertools import takewhile

import nh3
from markdown_it.token import Token

from cornbot.matrix.markdown_parser import LINK_SCHEMES, MAX_NESTING

PHONE_COLUMNS = 36
_LONGEST_LABEL = 60
_LANGUAGE = re.compile(r"[\w+#.-]{1,40}", re.ASCII)
_TASK_BOXES = {"[ ] ": "☐ ", "[x] ": "☑ ", "[X] ": "☑ "}
_TAGS = "a blockquote br code del div em h1 h2 h3 h4 h5 h6 hr li ol p pre span strong ul"

Row = list[Sequence[Token]]


def to_html(tokens: Sequence[Token], filter_text: Callable[[str], str]) -> str:
    """Return sanitised HTML. `filter_text` is applied to all text that is not code."""
    return _cleaner().clean("".join(_blocks(iter(tokens), filter_text)))


@cache
def _cleaner() -> nh3.Cleaner:
    return nh3.Cleaner(
        tags=set(_TAGS.split()),
        attributes={
            "*": set(),
            "a": {"href"},
            "code": {"class"},
            "div": {"data-mx-maths"},
            "ol": {"start"},
            "span": {"data-mx-maths", "data-mx-spoiler"},
        },
        url_schemes=set(LINK_SCHEMES),
        link_rel=None,
    )


def _blocks(tokens: Iterator[Token], filter_text: Callable[[str], str]) -> Iterator[str]:
    opens_item = False
    for token in tokens:
        match token.type:
            case "inline":
                html = _inline(token.children or (), filter_text)
                box = _TASK_BOXES.get(html[:4]) if opens_item else None
                yield box + html[4:] if box else html
            case "fence" if token.info.strip() == "math":
                yield _maths_block(token.content.strip())
            case "fence" | "code_block":
                language = _LANGUAGE.match(token.info.strip())
                named = f' class="language-{language[0]}"' if language else ""
                yield f"<pre><code{named}>{escape(token.content)}</code></pre>"
            case "maths_block":
                yield _maths_block(token.content)
            case "table_open":
                yield _table(_rows(tokens), filter_text)
            case "ordered_list_open" if "start" in token.attrs:
                yield f'<ol start="{token.attrs["start"]}">'
            case _ if not token.hidden:
                yield f"</{token.tag}>" if token.nesting < 0 else f"<{token.tag}>"
        if token.type != "paragraph_open":
            opens_item = token.type == "list_item_open"


def _maths_block(formula: str) -> str:
    return f'<div data-mx-maths="{escape(formula)}"><pre><code>{escape(formula)}</code></pre></div>'


def _inline(tokens: Sequence[Token], filter_text: Callable[[str], str]) -> str:
    pieces = []
    depth = links = 0
    for token in tokens:
        depth += token.nesting
        links += token.nesting if token.tag == "a" else 0
        # Emphasis nests without limit, and clients refuse deep HTML.
        if token.nesting and depth + (token.nesting < 0) > MAX_NESTING:
            continue
        match token.type:
            case "softbreak" | "hardbreak":
                pieces.append("<br>")
            case "code_inline":
                pieces.append(f"<code>{escape(token.content)}</code>")
            case "maths":
                formula = escape(token.content)
                pieces.append(f'<span data-mx-maths="{formula}"><code>{formula}</code></span>')
            case "image":
                # Show a link instead. Loading the image would tell a third-party server who reads
                # the room, and its URL could leak text from the conversation.
                address = escape(str(token.attrs["src"]))
                label = escape(filter_text(token.content)) or filter_text(address)
                pieces.append(label if links else f'<a href="{address}">{label}</a>')
            case "link_open":
                pieces.append(f'<a href="{escape(str(token.attrs["href"]))}">')
            case "spoiler_open":
                pieces.append("<span data-mx-spoiler>")
            case _ if token.nesting:
                tag = "del" if token.tag == "s" else token.tag
                pieces.append(f"</{tag}>" if token.nesting < 0 else f"<{tag}>")
            case _:
                pieces.append(escape(filter_text(token.content)))
    return "".join(pieces)


def _rows(tokens: Iterator[Token]) -> list[Row]:
    rows: list[Row] = []
    for token in takewhile(lambda token: token.type != "table_close", tokens):
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "inline":
            rows[-1].append(token.children or ())
    return rows


def _table(rows: list[Row], filter_text: Callable[[str], str]) -> str:
    """Render a table as aligned text or as lists, as Element X runs HTML table cells together."""
    return _aligned_table(rows) or _table_as_lists(rows, filter_text)


def _aligned_table(rows: list[Row]) -> str | None:
    """Return the table as aligned text, or None if that is too wide or would lose formatting."""
    tokens = (token for row in rows for cell in row for token in cell)
    if any(
        token.tag in ("a", "br", "img", "s", "span") or token.type == "maths" for token in tokens
    ):
        return None
    texts = [["".join(token.content for token in cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*texts, strict=True)]
    if sum(widths) + 2 * (len(widths) - 1) > PHONE_COLUMNS:
        return None
    numeric = [all(map(_is_number, column[1:])) for column in zip(*texts, strict=True)]
    texts.insert(1, ["-" * width for width in widths])
    lines = ("  ".join(map(_pad, row, widths, numeric)).rstrip() + "\n" for row in texts)
    return f'<pre><code class="language-text">{escape("".join(lines))}</code></pre>'


def _is_number(text: str) -> bool:
    return not text.strip("0123456789.,%+-−$€£ ")


def _pad(text: str, width: int, right: bool) -> str:
    gap = " " * (width - _width(text))
    return gap + text if right else text + gap


def _width(text: str) -> int:
    return sum(
        2 if unicodedata.east_asian_width(char) in "WF" else 1
        for char in text
        if unicodedata.category(char) not in ("Mn", "Cf")
    )


def _table_as_lists(rows: list[Row], filter_text: Callable[[str], str]) -> str:
    """Return each row as a title above a list of labelled cells, which wraps at any width."""
    labels, *body = cells = [[_inline(cell, filter_text) for cell in row] for row in rows]
    longest = max(sum(len(token.content) + 1 for token in cell) for cell in rows[0])
    if not body or longest > _LONGEST_LABEL or max(map(len, labels)) > 4 * _LONGEST_LABEL:
        labels, body = [""] * len(labels), cells
    pieces = []
    for row in body:
        title, *rest = (
            f"{label}: {cell}" if label and cell else cell
            for label, cell in zip(labels, row, strict=True)
        )
        items = "".join(f"<li>{cell}</li>" for cell in rest if cell)
        pieces.append(f"<p><strong>{title}</strong></p>" if title else "")
        pieces.append(f"<ul>{items}</ul>" if items else "")
    return "".join(pieces)
