"""The Markdown that models write: CommonMark with tables, maths and spoilers, without raw HTML."""

import re
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.parser_inline import ParserInline
from markdown_it.rules_block import StateBlock, table
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

MAX_NESTING = 32
_SPARE_STEPS = 2000
LINK_SCHEMES = frozenset({"http", "https", "ftp", "mailto", "magnet"})

# A lone dollar opens maths only where it cannot be a price or a shell variable.
INLINE_MATHS = re.compile(
    r"\$\$(?P<double>[^$`]{1,2000})\$\$"
    r"|(?<![A-Za-z0-9$])\$(?P<single>[^\s$`](?:[^$`\n]{0,500}[^\s$`\\])?)\$(?![A-Za-z0-9${(_])"
    r"|\\\((?P<round>(?:[^\\]|\\[^()]){1,2000})\\\)"
    r"|\\\[(?![\w ]+\\\])(?P<square>(?:[^\\]|\\[^\[\]]){1,2000})\\\]"
)
_MATHS_FENCES = {"$$": "$$", "\\[": "\\]"}
_MATHS_LINES = 60
_SPOILER = re.compile(r"(?<![A-Za-z0-9|])\|\|([^\s|](?:(?!\|\|).){0,2000})(\|\||\Z)", re.DOTALL)
_BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)
_CELL_BORDER = re.compile(r"(?<!\\)\|")


class _Tangled(Exception):
    pass


def parse(text: str, *, inline: bool = True) -> list[Token]:
    """Nothing, for a text that would take far longer than its length suggests."""
    # Steps, not seconds, so that a text is always rendered and split in the same way.
    env = {"end": text.rstrip()[-2100:], "steps": _SPARE_STEPS + len(text)}
    try:
        return _parser(inline=inline).parse(text, env)
    except _Tangled:
        return []


@cache
def _parser(*, inline: bool) -> MarkdownIt:
    parser = _Parser()
    parser.inline = _InlineParser()
    parser.configure("commonmark", {"html": False, "maxNesting": MAX_NESTING})
    parser.block.ruler.before("table", "step", _step, {"alt": ["paragraph", "blockquote", "list"]})
    # Link definitions would vanish from the answer, and from every part of a split one but one.
    parser.enable(["table", "strikethrough"]).disable("reference")
    parser.block.ruler.at("table", _table, {"alt": ["paragraph"]})
    parser.block.ruler.before("table", "maths", _block_maths, {"alt": ["paragraph"]})
    parser.inline.ruler.before("escape", "maths", _inline_maths)
    parser.inline.ruler.before("escape", "spoiler", _spoiler)
    parser.inline.ruler.before("escape", "break", _line_break)
    parser.inline.add_terminator_char("|")
    return parser if inline else parser.disable("inline")


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        scheme, colon, _ = url.partition(":")
        return bool(colon) and scheme.lower() in LINK_SCHEMES


class _InlineParser(ParserInline):
    def skipToken(self, state: StateInline) -> None:
        _step(state)
        super().skipToken(state)


def _step(state: StateBlock | StateInline, *_: object) -> bool:
    """Counts looking ahead, which nested quotes and brackets make the parser do over and over."""
    state.env["steps"] -= 1
    if state.env["steps"] < 0:
        raise _Tangled
    return False


def _line(state: StateBlock, number: int) -> str:
    return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]].strip()


def _table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """A table ends at a row that does not match: extra cells would be dropped, not shown."""
    if not table(state, start, end, True):
        return False
    if silent:
        return True
    columns = _count_cells(_line(state, start))
    last = start + 2
    while last < end and "|" in (row := _line(state, last)):
        if not columns / 2 <= _count_cells(row) <= columns:
            break
        last += 1
    return table(state, start, last, False)


def _count_cells(row: str) -> int:
    cells = _CELL_BORDER.split(row)
    return len(cells) - (not cells[0]) - (not cells[-1])


def _block_maths(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    first = _line(state, start)
    closer = _MATHS_FENCES.get(first[:2])
    if closer is None or state.is_code_block(start):
        return False
    lines = []
    for number in range(start, min(end, start + _MATHS_LINES)):
        line = first[2:] if number == start else _line(state, number)
        if number > start and (not line or line.startswith(("```", "~~~"))):
            return False
        formula, closed, rest = line.partition(closer)
        lines.append(formula)
        if closed:
            break
    else:
        return False
    formula = "\n".join(lines).strip()
    if rest or not formula:
        return False
    if not silent:
        state.line = number + 1
        token = state.push("maths_block", "", 0)
        token.content, token.map = formula, [start, state.line]
    return True


def _inline_maths(state: StateInline, silent: bool) -> bool:
    match = INLINE_MATHS.match(state.src, state.pos, state.posMax)
    if not match or not match.lastgroup:
        return False
    if not silent:
        state.push("maths", "", 0).content = match[match.lastgroup].strip()
    state.pos = match.end()
    return True


def _spoiler(state: StateInline, silent: bool) -> bool:
    match = _SPOILER.match(state.src, state.pos, state.posMax)
    if not match:
        return False
    # One left open at the very end is still being written, and a draft must not give it away.
    if match[1][-1].isspace() if match[2] else not state.env["end"].endswith(match[0]):
        return False
    if not silent:
        outer_end = state.posMax
        state.push("spoiler_open", "span", 1)
        state.pos, state.posMax = match.span(1)
        state.md.inline.tokenize(state)
        state.push("spoiler_close", "span", -1)
        state.posMax = outer_end
    state.pos = match.end()
    return True


def _line_break(state: StateInline, silent: bool) -> bool:
    """`<br>` is the only way to break a line inside a table's cell."""
    match = _BREAK.match(state.src, state.pos, state.posMax)
    if not match:
        return False
    if not silent:
        state.push("hardbreak", "br", 0).markup = match[0]
    state.pos = match.end()
    return True
