"""Parse the Markdown that models write: CommonMark with tables, maths and spoilers, without HTML.

It departs from CommonMark where models clearly mean something else: emphasis works next to CJK
punctuation, a code block may hold other code blocks, and a table cell may have a `|` in its code.
"""

import re
import unicodedata
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.parser_inline import ParserInline
from markdown_it.rules_block import StateBlock, fence, table
from markdown_it.rules_inline import StateInline
from markdown_it.rules_inline.state_inline import Scanned
from markdown_it.token import Token
from markdown_it.utils import EnvType

MAX_NESTING = 32
_SPARE_STEPS = 2000
LINK_SCHEMES = frozenset({"http", "https", "ftp", "mailto", "magnet"})

# A lone dollar opens maths only where it cannot be a price or a shell variable.
INLINE_MATHS = re.compile(
    r"\$\$(?P<double>(?:\\[^`]|[^$`\\]){1,2000})\$\$"
    r"|(?<![A-Za-z0-9$])\$(?!\s)(?P<single>(?:\\[^`\n]|[^$`\n\\]){1,502})(?<!\s)\$"
    r"(?![A-Za-z0-9${(_])"
    r"|\\\((?P<round>(?:[^\\]|\\[^()]){1,2000})\\\)"
    r"|\\\[(?![\w ]+\\\])(?P<square>(?:[^\\]|\\[^\[\]]){1,2000})\\\]"
)
_MATHS_FENCES = {"$$": "$$", "\\[": "\\]"}
_MATHS_LINES = 60
_SPOILER = re.compile(r"(?<![A-Za-z0-9|])\|\|([^\s|](?:(?!\|\|).){0,2000})(\|\||\Z)", re.DOTALL)
_BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)
_CELL_BORDER = re.compile(r"(?<!\\)\|")
_DELIMITER_ROW = re.compile(r"[|:-][|: \t-]+")
CODE_SPAN = re.compile(r"(?<!`)(?P<ticks>`+)(?!`)(?:(?!\n\n)[\s\S]){1,2000}?(?<!`)(?P=ticks)(?!`)")
_CODE_OR_MATHS = re.compile(f"{CODE_SPAN.pattern}|{INLINE_MATHS.pattern}")
# The parser has replaced every NUL in its input, so this character is free.
_HIDDEN_PIPE = "\0"
_FENCE = re.compile(r"(?P<marker>`{3,}|~{3,})\s*(?P<info>[\w+#.-][^`]*)?")


class _TooComplex(Exception):
    """Parsing has used up its steps."""


def parse(text: str, *, inline: bool = True) -> list[Token]:
    """Return the tokens, or [] if the text is built so that parsing it would be very slow."""
    # Counting steps, not seconds, means that a text is always rendered and split in the same way.
    env = {"end": text.rstrip()[-2100:], "steps": _SPARE_STEPS + len(text)}
    try:
        return _parser(inline=inline).parse(text, env)
    except _TooComplex:
        return []


@cache
def _parser(*, inline: bool) -> MarkdownIt:
    parser = _Parser()
    parser.inline = _InlineParser()
    parser.configure("commonmark", {"html": False, "maxNesting": MAX_NESTING})
    parser.block.ruler.before("table", "step", _step, {"alt": ["paragraph", "blockquote", "list"]})
    # Link definitions ("[1]: https://…") are disabled. They would not be shown, and in a split
    # answer they would work only in the part that contains them.
    parser.enable(["table", "strikethrough"]).disable("reference")
    parser.block.ruler.at("fence", _fence, {"alt": ["paragraph", "blockquote", "list"]})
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


class _InlineState(StateInline):
    def scanDelims(self, start: int, canSplitWord: bool) -> Scanned:
        """Let a CJK character stand for the space that CommonMark wants beside punctuation.

        These scripts put no space after punctuation, as in `**天气：**明天有雨`.
        """
        scanned = super().scanDelims(start, canSplitWord)
        end = start + scanned.length
        before = self.src[start - 1] if start else " "
        after = self.src[end] if end < self.posMax else " "
        if not canSplitWord or not (_is_cjk(before) or _is_cjk(after)):
            return scanned
        return Scanned(not after.isspace(), not before.isspace(), scanned.length)


def _is_cjk(char: str) -> bool:
    # Emoji are wide too.
    return unicodedata.east_asian_width(char) in "WFH" and unicodedata.category(char) != "So"


class _InlineParser(ParserInline):
    def parse(self, src: str, md: MarkdownIt, env: EnvType, tokens: list[Token]) -> list[Token]:
        state = _InlineState(src, md, env, tokens)
        self.tokenize(state)
        for rule in self.ruler2.getRules(""):
            rule(state)
        return state.tokens

    def skipToken(self, state: StateInline) -> None:
        _step(state)
        super().skipToken(state)


def _step(state: StateBlock | StateInline, *_: object) -> bool:
    """Count one look-ahead by the parser, and raise _TooComplex when the limit is used up.

    Nested quotes and brackets make the parser repeat its look-aheads many times.
    """
    state.env["steps"] -= 1
    if state.env["steps"] < 0:
        raise _TooComplex
    return False


def _line(state: StateBlock, number: int) -> str:
    return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]].strip()


def _fence(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Parse a code block, which may hold other blocks that have fences of the same length."""
    if not fence(state, start, end, silent):
        return False
    if not silent and (closer := _find_outer_closer(state, start, end)):
        token = state.tokens[-1]
        state.line = closer + 1
        token.content = state.getLines(start + 1, closer, state.sCount[start], True)
        token.map = [start, state.line]
    return True


def _find_outer_closer(state: StateBlock, start: int, end: int) -> int | None:
    """Return the line that closes a block with nested blocks, or None if it has no such line.

    A fence that names a language can only open a block, so each is paired with a bare fence.
    """
    marker, depth, is_nested = state.tokens[-1].markup, 1, False
    for number in range(start + 1, end):
        line = _line(state, number)
        if line and state.sCount[number] < state.blkIndent:
            break
        if is_nested:
            _step(state)
        found = _FENCE.fullmatch(line)
        if not found or not found["marker"].startswith(marker) or state.is_code_block(number):
            continue
        is_nested |= bool(found["info"])
        depth += 1 if found["info"] else -1
        if depth == 0:
            return number if is_nested else None
    return None


def _table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Parse a table. It ends at a row with too many cells, because those would be dropped."""
    if start + 1 >= end or not _DELIMITER_ROW.fullmatch(delimiters := _line(state, start + 1)):
        return False
    columns, last = _count_cells(delimiters), start + 2
    while not silent and last < end and "|" in (row := _line(state, last)):
        if not columns / 2 <= _count_cells(_hide_inner_pipes(row, columns)) <= columns:
            break
        last += 1
    source, first_token = state.src, len(state.tokens)
    begin, stop = state.bMarks[start] + state.tShift[start], state.eMarks[last - 1]
    rows = source[begin:stop].split("\n")
    # The library's rule splits at every pipe, so it is given a copy without the inner ones.
    hidden = "\n".join(_hide_inner_pipes(row, columns) for row in rows)
    if _HIDDEN_PIPE in hidden:
        state.src = source[:begin] + hidden + source[stop:]
    is_table = table(state, start, last, silent)
    state.src = source
    for token in state.tokens[first_token:]:
        token.content = token.content.replace(_HIDDEN_PIPE, "|")
    return is_table


def _hide_inner_pipes(row: str, columns: int) -> str:
    """Hide the pipes inside code and maths, if the row has too many cells otherwise."""
    if _count_cells(row.lstrip("> \t").rstrip()) <= columns:
        return row
    return _CODE_OR_MATHS.sub(lambda span: _CELL_BORDER.sub(_HIDDEN_PIPE, span[0]), row)


def _count_cells(row: str) -> int:
    cells = _CELL_BORDER.split(row)
    return len(cells) - (not cells[0]) - (not cells[-1])


def _block_maths(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    first = _line(state, start)
    closer = _MATHS_FENCES.get(first[:2])
    if closer is None or state.is_code_block(start):
        return False
    lines: list[str] = []
    for number in range(start, min(end, start + _MATHS_LINES)):
        line = first[2:] if number == start else _line(state, number)
        if number > start and line.startswith(("```", "~~~")):
            return False
        # Only an opener on a line of its own is clearly meant to reach across blank lines.
        if number > start and not line and len(first) > 2:
            return False
        if line and state.sCount[number] < state.blkIndent and "" in lines[1:]:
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
    # An unclosed spoiler at the very end of the text is still being written. Treat it as a spoiler,
    # so that a draft does not reveal it.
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
    """Parse `<br>`, which is the only way to break a line inside a table cell."""
    match = _BREAK.match(state.src, state.pos, state.posMax)
    if not match:
        return False
    if not silent:
        state.push("hardbreak", "br", 0).markup = match[0]
    state.pos = match.end()
    return True
