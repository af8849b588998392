"""Turn configuration mistakes into messages that give the line, the cause and the fix."""

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import SecretStr
from pydantic_core import ErrorDetails

from cornbot.config.introspection import fields_of, keys_of, section_at, sections, table_at
from cornbot.config.key_line_numbers import Key, dotted, key_lines, nearest_line
from cornbot.core.errors import ConfigError

_MAX_SHOWN = 20
_MAX_EXPLAINED = 200
_EXPECTED = {
    "bool": "true or false",
    "int": "a whole number",
    "float": "a number",
    "finite": "a finite number",
    "string": "text in double quotes",
    "path": "a path in double quotes",
    "tuple": 'a list, such as ["a", "b"]',
}
_BOUNDS = {"gt": "more than", "ge": "at least", "lt": "less than", "le": "at most"}
_EXAMPLES = {
    "matrix": 'a [matrix] table with user_id = "@cornbot:example.org" and a password',
    "access": 'an [access] table with operators = ["@you:example.org"]',
    "models": 'a [models.default] table with provider = "ollama" and name = "llama3.2"',
    "user_id": 'user_id = "@cornbot:example.org"',
    "operators": 'operators = ["@you:example.org"]',
    "provider": "provider, which names the kind of server",
    "name": "name, as the provider calls the model",
    "path": 'path = "a/folder"',
}
_SYNTAX_HINTS = (
    (r"^[^\"'#]*[“”‘’„«»]|[“”]\s*\]?\s*$", 'Replace the curly quotes with straight ones (").'),
    (r"[\u00a0\u2000-\u200f\u202f\u3000\ufeff]", "Retype the line: it has an invisible character."),
    (r'=\s*"[^"]*\\', "Put text that has backslashes in single quotes, or double each one."),
    (r"=\s*(True|False|TRUE|FALSE|yes|no|on|off)\s*(#.*)?$", "Write true or false, in lower case."),
    (r"^\s*\[[^\"']*[!#:]", 'Put the room in quotes: [rooms."#family:example.org"].'),
    (r"^\s*[\w.-]+\s*:", "Write key = value, with an equals sign."),
    (r"^\s*(```|~~~)", "Remove the Markdown fence that was copied with the text."),
    (r"^\s*(;|//)", "Start a comment with #."),
    (r"=\s*(#.*)?$", "Give it a value, or remove the line."),
    (r"=\s*\d+,\d", "Write a number with a decimal point, and with no commas."),
    (r"=\s*\[?\s*[^\s\"'\[{]", "Text needs double quotes around it."),
)


@dataclass(frozen=True, slots=True)
class Problem:
    key: Key
    text: str
    """The rest of a sentence that starts with the key, such as `is missing. Add it.`"""


def config_error(path: Path, text: str, problems: Sequence[Problem]) -> ConfigError:
    """Return one error that lists the problems in the order of their lines."""
    lines = key_lines(text)
    placed = [(nearest_line(lines, problem.key), problem) for problem in dict.fromkeys(problems)]
    placed.sort(key=lambda pair: pair[0] or len(text))
    messages = [
        f"{path}{f':{line}' if line else ''}: {dotted(problem.key)} {problem.text}"
        for line, problem in placed[:_MAX_SHOWN]
    ]
    if len(placed) > _MAX_SHOWN:
        messages.append(f"{path}: and more, which are listed once these are mended.")
    return ConfigError("\n".join(messages))


def syntax_error(path: Path, text: str, complaint: str) -> ConfigError:
    """Explain a TOML syntax error. The line is never quoted, because it may hold a secret."""
    rows = text.rstrip("\n").split("\n")
    found = re.search(r"\(at line (\d+)", complaint)
    line = min(int(found[1]), len(rows)) if found else len(rows)
    cause = re.sub(r" \(at .*", "", complaint)
    hints = (hint for pattern, hint in _SYNTAX_HINTS if re.search(pattern, rows[line - 1][:500]))
    if re.search("overwrite|twice|redefine", cause):
        fix = "It is already set further up: keep one of the two."
    else:
        fix = next(hints, "Check its quotes, commas and brackets, and those of the line before.")
    key = re.match(r"\s*([\w.-]{1,40})\s*=\s*[^\s=]", rows[line - 1])
    subject = key[1] if key else "this line"
    return ConfigError(f"{path}:{line}: {subject} is not valid TOML ({cause}). {fix}")


def closest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_folded = {name.lower(): name for name in known}
    found = difflib.get_close_matches(word[:80].lower().replace("-", "_"), by_folded, 1, cutoff)
    return by_folded[found[0]] if found else None


def from_validation_errors(errors: Sequence[ErrorDetails]) -> list[Problem]:
    # Finding the most similar key is slow, and a wrong file may have thousands of unknown keys.
    errors = errors[:_MAX_EXPLAINED]
    # Report a misspelt key only once: do not also report the intended key as missing.
    meant = {
        (*key[:-1], closest(key[-1], keys_of(table_at(key[:-1]))))
        for key in (_key(error) for error in errors if error["type"] == "extra_forbidden")
    }
    return [
        Problem(_key(error), _describe(error))
        for error in errors
        if not (error["type"] == "missing" and _key(error) in meant)
    ]


def _key(error: ErrorDetails) -> Key:
    """Return the error's key, without the list positions and union branches that pydantic adds."""
    location = tuple(map(str, error["loc"]))
    section = section_at(location)
    depth = len(section.key) + section.many + 1 if section else 2
    return tuple(part for part in location[:depth] if part != "[key]")


def _describe(error: ErrorDetails) -> str:
    key, kind, details = _key(error), error["type"], error.get("ctx", {})
    if kind == "extra_forbidden":
        return _describe_unknown_key(key)
    if kind == "missing":
        if key[-1] in fields_of(table_at(key[:-1]), SecretStr):
            return f"is missing. Add {key[-1]}, {key[-1]}_file or {key[-1]}_env."
        return f"is missing. Add {_EXAMPLES.get(key[-1], 'it')}."
    if kind == "value_error":
        return str(details["error"])
    if kind == "literal_error":
        return f"must be {details['expected']}.".replace("'", '"')
    if kind in ("model_type", "dict_type"):
        example = "default" if key[0] == "models" else "NAME"
        if len(key) == 1 and kind == "dict_type":
            return f"must be named tables. Start each with a line like [{key[0]}.{example}]."
        section = section_at(key)
        if len(key) == 2 and section and section.many and not isinstance(error["input"], list):
            return f"is not in a named table. Put it under [{key[0]}.{example}]."
        return f"must be a table. Start it with the line [{dotted(key)}]."
    for bound, words in _BOUNDS.items():
        if bound in details:
            return f"must be {words} {details[bound]:g}, not {error['input']}."
    if key[-1] == "keep_alive":
        return 'must be a duration such as "30m", or a number of seconds.'
    expected = _EXPECTED.get(kind.partition("_")[0])
    if expected and isinstance(error["loc"][-1], int):
        return f"must list only {expected}."
    return f"must be {expected}." if expected else f"is wrong: {error['msg']}."


def _describe_unknown_key(key: Key) -> str:
    known = keys_of(table_at(key[:-1]))
    right_tables = [
        f"[{name}.NAME]" if many else f"[{name}]"
        for name, table, many in sections()
        if key[-1] in keys_of(table)
    ]
    if right_tables and not closest(key[-1], known, 0.85):
        return f"is not a setting here. Move it under {' or '.join(right_tables)}."
    if near := closest(key[-1], known):
        return f'is not a setting. Did you mean "{near}"?'
    fix = "Remove it"
    if key[0] == "models":
        fix = f"If it is meant for the provider, put it under [{dotted(key[:-1])}.options]"
    return f'is not a setting; the nearest is "{closest(key[-1], known, 0)}". {fix}.'
