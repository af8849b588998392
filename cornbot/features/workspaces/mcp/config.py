"""Parse `.mcp.json`, as Claude Code, Cursor and VS Code users write it."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal
from urllib.parse import parse_qsl, urlsplit

from cornbot.features.workspaces.errors import WorkspaceError
from cornbot.features.workspaces.snapshots import Resource, digest
from cornbot.media.decoding import DecodingBudget

FILE_NAME = ".mcp.json"
MAX_SERVERS = 64

Transport = Literal["stdio", "http", "sse"]
_TRANSPORTS: Mapping[str, Transport] = {
    "stdio": "stdio",
    "http": "http",
    "streamablehttp": "http",
    "sse": "sse",
}
_VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}")
_STRING = r'("(?:[^"\\\n]++|\\.)*+"?)'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)")
_LAST_COMMA = re.compile(_STRING + r"|,(?=\s*[\]}])")
_HINTS = {
    **dict.fromkeys("“”‘’'", " Use straight double quotes."),
    "`": " Remove the ``` lines around it.",
}
_BETWEEN_QUOTES = re.compile("[^\"“”‘’'`\n]+")
_MAX_PIECES = 1000
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_CREDENTIAL = re.compile(r"(?i)key|token|secret|pass|auth|header|cookie")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


@dataclass(frozen=True, slots=True)
class ServerEntry:
    """One server of `.mcp.json`, with its variables filled in."""

    name: str
    transport: Transport
    digest: str
    """A hash of the entry as written, before any variable is filled in."""
    command: tuple[str, ...] = field(default=(), repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: str = ""
    url: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    secrets: frozenset[str] = field(default=frozenset(), repr=False)
    """Every value that might be a secret. These are masked in error messages."""
    credentials: frozenset[str] = field(default=frozenset(), repr=False)
    """The secrets with a name like "token". These are masked in tool descriptions too."""

    @property
    def may_use_oauth(self) -> bool:
        return bool(self.url) and "authorization" not in map(str.lower, self.headers)


@dataclass(frozen=True, slots=True)
class ServerHome:
    """The workspace that a server belongs to."""

    workspace: str
    root: Path
    state_dir: Path
    """cornbot's state folder, which holds the OAuth tokens."""
    decoders: DecodingBudget
    """For the pictures that the server returns."""


@dataclass(frozen=True, slots=True, repr=False)
class Launch:
    """What an entry would run, as far as that can be told from its text."""

    command: list[str]
    env: list[tuple[str, str]]
    cwd: str


def parse(
    text: str, environ: Mapping[str, str], root: Path
) -> tuple[list[ServerEntry], list[Resource]]:
    """Return the servers to connect and the broken entries. Raises if the file is unreadable."""
    entries, broken = [], []
    for name, written in _servers(text).items():
        if isinstance(written, dict) and (
            written.get("disabled") in (True, "true") or written.get("enabled") in (False, "false")
        ):
            continue
        try:
            entries.append(_Reader(_variables(environ, root)).entry(name, written))
        except WorkspaceError as error:
            broken.append(Resource("server", name[:100], digest=digest(written), error=str(error)))
    return entries, broken


def launches(text: str, environ: Mapping[str, str], root: Path) -> list[Launch]:
    """Return what each entry would run, even a disabled or broken one, since it may run later.

    If the file cannot be parsed, its quoted strings are used as a guess. Raises WorkspaceError if
    there are too many of them.
    """
    variables = _variables(environ, root)

    def fill(found: re.Match[str]) -> str:
        # An unset variable becomes "/unset". As an empty entry in a search path, it would stand for
        # the whole workspace.
        default = variables.get(found[1], "/unset") if found[2] is None else found[2]
        return variables.get(found[1]) or default

    def texts(value: object) -> list[str]:
        return [
            _VARIABLE.sub(fill, item)
            for item in (value if isinstance(value, list) else [value])
            if isinstance(item, str) and not _NOT_TEXT.search(item)
        ]

    try:
        servers = _servers(text)
    except WorkspaceError:
        # The file is broken, so any string in it may be a folder, a script or a variable's value.
        # The list is doubled so that each script also comes after each folder.
        pieces = [piece.strip("{}[],: \t\r") for piece in _BETWEEN_QUOTES.findall(text)]
        pieces = [piece for piece in texts(pieces) if piece]
        if len(pieces) > _MAX_PIECES:
            raise
        return [Launch(pieces * 2, list(pairwise(pieces)), "")]
    result = []
    for written in servers.values():
        entry = written if isinstance(written, dict) else {"command": written}
        # If "env" is a list of NAME=value strings, treat them as the first words of the command.
        command = [word for key in ("env", "command", "args") for word in texts(entry.get(key))]
        table = entry["env"] if isinstance(entry.get("env"), dict) else {}
        env = [(name, value) for name in table for value in texts(table[name])]
        result.append(
            Launch([word.strip() for word in command], env, "".join(texts(entry.get("cwd"))))
        )
    return result


def _variables(environ: Mapping[str, str], root: Path) -> dict[str, str]:
    return {**environ, "workspaceFolder": str(root), "CLAUDE_PROJECT_DIR": str(root)}


def _servers(text: str) -> dict[str, Any]:
    for pattern in (_COMMENT, _LAST_COMMA):
        # Comments and trailing commas become spaces, so that an error's line and column stay right.
        text = pattern.sub(lambda found: found[1] or re.sub(r".", " ", found[0]), text)
    if not text.strip():
        return {}
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        hint = _HINTS.get(text[error.pos : error.pos + 1], "")
        raise WorkspaceError(
            f"line {error.lineno}, column {error.colno} is not valid JSON: {error.msg}.{hint}"
        ) from None
    except (RecursionError, ValueError):
        raise WorkspaceError("it is nested too deeply, or holds too long a number.") from None
    if document == {}:
        return {}
    is_object = isinstance(document, dict)
    servers = document.get("mcpServers", document.get("servers")) if is_object else None
    if not isinstance(servers, dict):
        raise WorkspaceError('it must look like {"mcpServers": {"NAME": {"command": "…"}}}.')
    if len(servers) > MAX_SERVERS:
        raise WorkspaceError(f"it lists {len(servers)} servers, and the limit is {MAX_SERVERS}.")
    return servers


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise WorkspaceError(f'"{key[:100]}" is given twice. Remove or rename one.')
    return found


class _Reader:
    """Reads one entry, noting each value that might be a secret."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = variables
        self._secrets: set[str] = set()
        self._credentials: set[str] = set()

    def _note(self, name: str, *values: str) -> None:
        self._secrets.update(values)
        if _CREDENTIAL.search(name):
            self._credentials.update(values)

    def entry(self, name: str, written: object) -> ServerEntry:
        if not 0 < len(name) <= 100:
            raise WorkspaceError("its name must have 1 to 100 characters.")
        if not isinstance(written, dict) or not (written.get("command") or written.get("url")):
            raise WorkspaceError('its entry needs a "command" or a "url".')
        kind = written.get("type") or ("stdio" if written.get("command") else "http")
        transport = _TRANSPORTS.get(re.sub(r"[-_ ]", "", str(kind).lower()))
        if transport is None:
            raise WorkspaceError('"type" must be "stdio", "http" or "sse".')
        fields = self._local(written) if transport == "stdio" else self._remote(written)
        fields |= {"secrets": frozenset(self._secrets), "credentials": frozenset(self._credentials)}
        return ServerEntry(name, transport, digest(written), **fields)

    def _local(self, written: dict[str, Any]) -> dict[str, Any]:
        args = written.get("args") or []
        if not isinstance(args, list):
            raise WorkspaceError('"args" must be a list, such as ["--port", "80"].')
        command = [self._text("command", written.get("command")).strip()]
        command += [self._text("args", arg) for arg in args]
        for before, word in pairwise(command):
            # Find credentials in forms such as --token=X, -e API_KEY=X, -H "Authorization: Bearer
            # X" and --token X.
            named = re.fullmatch(r"([\w-]+)(?:=|: ?)(.+)", word)
            pairs = [(named[1], named[2])] if named else []
            pairs += [(before, word)] if re.fullmatch(r"-[\w-]+", before) else []
            for name, value in pairs:
                if _CREDENTIAL.search(name):
                    self._note(name, value, value.rpartition(" ")[2])
            self._note("password", *re.findall(r"://[^/\s:@]*:([^/\s@]+)@", word))
        env = self._table("env", written)
        if any(not key or "=" in key or "\0" in key for key in env):
            raise WorkspaceError('"env" has a name that no variable can have.')
        cwd = self._text("cwd", written.get("cwd") or "")
        return {"command": tuple(command), "env": env, "cwd": cwd}

    def _remote(self, written: dict[str, Any]) -> dict[str, Any]:
        url = self._text("url", written.get("url")).strip()
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise WorkspaceError('"url" must be an address that starts with http:// or https://.')
        for name, value in (
            ("url", url),
            ("password", parts.password or ""),
            *parse_qsl(parts.query),
        ):
            self._note(name, value)
        headers = {k.strip(): v.strip() for k, v in self._table("headers", written).items()}
        for key, value in headers.items():
            if not (_HEADER_NAME.fullmatch(key) and value.isascii() and value.isprintable()):
                raise WorkspaceError(f"the header {key[:40]!r} must be plain ASCII, on one line.")
        return {"url": url, "headers": headers}

    def _table(self, key: str, written: dict[str, Any]) -> dict[str, str]:
        table = written.get(key) or {}
        if not isinstance(table, dict):
            raise WorkspaceError(f'"{key}" must be an object, such as {{"NAME": "value"}}.')
        filled = {k: self._text(key, value) for k, value in table.items() if value is not None}
        for name, value in filled.items():
            self._note(name, value, value.rpartition(" ")[2])
        return filled

    def _text(self, key: str, value: object) -> str:
        if isinstance(value, bool | int | float):
            return json.dumps(value)
        if not isinstance(value, str) or _NOT_TEXT.search(value):
            raise WorkspaceError(f'"{key}" must hold text.')
        return _VARIABLE.sub(self._fill, value)

    def _fill(self, found: re.Match[str]) -> str:
        name, default = found[1], found[2]
        value = self._variables.get(name)
        if not value and default is not None:
            return str(default)
        if value is None:
            raise WorkspaceError(
                f"the variable {name} is not set. Set it in cornbot's environment "
                "(under systemd, in the unit's EnvironmentFile), "
                f"or give a default: ${{{name}:-value}}."
            )
        if name not in ("workspaceFolder", "CLAUDE_PROJECT_DIR", "HOME"):
            self._note(name, value)
        return value
