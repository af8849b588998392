"""Find the line on which each key of a TOML document is written, for error messages."""

import re
from collections.abc import Iterator

import tomli

Key = tuple[str, ...]

_TOKEN = re.compile(
    r'"""(?:\\.|[^\\])*?"{3,5}'
    r"|'''.*?'{3,5}"
    r'|"(?:\\.|[^"\\])*"'
    r"|'[^']*'"
    r"|#[^\n]*"
    r"|[][{}\n]",
    re.DOTALL,
)


def key_lines(text: str) -> dict[Key, int]:
    """Map each key to its line number. `text` must be valid TOML."""
    lines: dict[Key, int] = {}
    table: Key = ()
    for line, statement in _statements(text):
        keys = list(_keys(tomli.loads(statement)))
        if statement.lstrip().startswith("["):
            table = keys[-1]
        else:
            keys = [table + key for key in keys]
        for key in keys:
            lines.setdefault(key, line)
    return lines


def nearest_line(lines: dict[Key, int], key: Key) -> int | None:
    """Return the key's line or, if the key is missing, that of the table that should hold it."""
    return next((lines[key[:n]] for n in range(len(key), 0, -1) if key[:n] in lines), None)


def dotted(key: Key) -> str:
    return ".".join(part if re.fullmatch(r"[\w-]+", part) else f'"{part}"' for part in key)


def _statements(text: str) -> Iterator[tuple[int, str]]:
    start = depth = 0
    line = 1
    for token in _TOKEN.finditer(text + "\n"):
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        if token[0] == "\n" and depth == 0:
            statement = text[start : token.end()]
            yield line, statement
            line += statement.count("\n")
            start = token.end()


def _keys(table: dict[str, object]) -> Iterator[Key]:
    for name, value in table.items():
        yield (name,)
        if isinstance(value, dict):
            yield from ((name, *rest) for rest in _keys(value))
