"""Works out what in a workspace tools must not read, and what they must not change."""

import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from cornbot.config.settings import Settings
from cornbot.workspace import mcp_config
from cornbot.workspace.errors import WorkspaceError
from cornbot.workspace.folder import Folder
from cornbot.workspace.scan import Scan, servers_of

_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".bash", ".rb", ".pl", ".php", ".jar")
_PROSE = (".md", ".txt", ".csv", ".log")
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH", "LD_LIBRARY_PATH")
_NODE = ("package.json", "node_modules", ".npmrc")
_PYTHON = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", ".venv")
_UV = (*_PYTHON, "uv.toml", "uv.lock", ".python-version")
# What each program takes orders from in its working folder, without being told to.
_OBEYED: dict[str, tuple[str, ...]] = {
    "git": (".git", ".githooks", ".husky"),
    "make": ("GNUmakefile", "makefile", "Makefile"),
    "just": ("justfile", "Justfile", ".justfile"),
    "node": (*_NODE, "index.js"),
    "npm": (*_NODE, "package-lock.json"),
    "npx": _NODE,
    "pnpm": (*_NODE, "pnpm-lock.yaml", ".pnpmfile.cjs"),
    "yarn": (*_NODE, "yarn.lock", ".yarn", ".yarnrc", ".yarnrc.yml"),
    "bun": (*_NODE, "bunfig.toml"),
    "bunx": (*_NODE, "bunfig.toml"),
    "deno": (*_NODE, "deno.json", "deno.jsonc"),
    "pip": _PYTHON,
    "pip3": _PYTHON,
    "poetry": (*_PYTHON, "poetry.toml", "poetry.lock"),
    "uv": _UV,
    "uvx": ("uv.toml", "pyproject.toml", ".python-version"),
    "cargo": ("Cargo.toml", "build.rs", ".cargo", "src"),
    "compose": ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"),
}


def private_paths(settings: Settings) -> frozenset[Path]:
    """The bot's own configuration, secrets and state."""
    paths = [*settings.sources, settings.storage.dir, settings.storage.vault]
    return frozenset(_real(path) for path in paths)


def readable_folder(settings: Settings, name: str) -> Folder:
    """The workspace as far as reading goes. Blocks."""
    root = _real(settings.workspaces[name].path)
    private = private_paths(settings)
    home = os.environ.get("HOME")
    if root in private or (home and _real(Path(home)).is_relative_to(root)):
        raise WorkspaceError(
            f"workspaces.{name}.path is cornbot's state folder or vault, or holds its user's home "
            "folder. Give the workspace a folder of its own."
        )
    hidden = {*private, _real(root / mcp_config.FILE_NAME)}
    return Folder(root, frozenset(_inside(root, hidden)))


def writable_folder(settings: Settings, name: str, scan: Scan) -> Folder:
    """The workspace with everything marked that could run a command outside the sandbox. Blocks."""
    folder = readable_folder(settings, name)
    root = folder.root
    fixed = {root / mcp_config.FILE_NAME, root / ".git", *scan.repositories}
    fixed |= {*settings.sources, Path(sys.prefix), Path(__file__).parents[1]}
    # These may be the workspace itself: code is loaded from them under any name.
    whole = {root / path for path in settings.workspaces[name].read_only}
    whole |= {Path(place).absolute() for place in sys.path}
    whole |= {Path(place) for place in os.environ.get("PATH", "").split(":") if place[:1] == "/"}
    for workspace in settings.workspaces.values():
        place = _real(workspace.path)
        fixed.add(place)
        for command in workspace.startup:
            fixed.update(_run_by(_words(command), place, root))
            whole.update(_searched(_assignments(command), place))
        for server in scan.servers if place == root else servers_of(Folder(place), os.environ):
            cwd = place / server.cwd
            words = [part for word in server.command for part in (word, *_words(word))]
            words += [part for value in server.env.values() for part in _words(value)]
            fixed.update(_run_by(words, cwd, root))
            variables = [*server.env.items(), *_assignments(" ".join(server.command))]
            whole.update(_searched(variables, cwd))
    read_only = {*_inside(root, _spellings(fixed | whole)), *_spellings(whole) & {root}}
    return Folder(root, folder.hidden, frozenset(read_only))


def python_guard(root: Path, cwd: Path, command: Sequence[str]) -> dict[str, str]:
    """Variables that keep Python, run like this, from importing what tools have written."""
    exposed = any(
        re.fullmatch(r"-|-[A-Za-z]*[mc]", word)
        or (word.endswith(".py") and _real(cwd / word).parent == root)
        for part in command
        for word in (part, *_words(part))
    )
    return {"PYTHONSAFEPATH": "1"} if exposed else {}


def _run_by(words: Sequence[str], cwd: Path, root: Path) -> Iterator[Path]:
    folders = [cwd]
    for word in words:
        for path in [Path(os.path.normpath(folder / word)) for folder in folders]:
            if not path.is_relative_to(root) or len(os.fsencode(path.name)) > 255:
                continue
            if os.path.isdir(path) and not path.name.endswith(_SCRIPTS):  # noqa: PTH112
                folders += [path] if path not in folders else []
            elif path.name.endswith(_SCRIPTS) or _is_program(path):
                if os.path.lexists(path) or word.startswith("./") or not re.search(r"\s|:", word):
                    # A script loads its neighbours, and a program in bin/ its whole environment.
                    home = path.parents[1] if path.parent.name == "bin" else path.parent
                    yield home if home != root and home.is_relative_to(root) else path
            elif os.path.lexists(path) and not path.name.endswith(_PROSE):
                yield path
    for word in words:
        for name in _OBEYED.get(word.rpartition("/")[2], ()):
            yield from (folder / name for folder in folders)


def _assignments(command: str) -> list[tuple[str, str]]:
    plain = re.sub(r"\$\{?PWD\}?|\$\(pwd\)", ".", re.sub("[\"']", "", command))
    return re.findall(r"(\w+)=([^\s;&|]*)", plain)


def _searched(variables: Iterable[tuple[str, str]], cwd: Path) -> Iterator[Path]:
    """The folders in which programs will look for code."""
    for variable, value in variables:
        if variable in _SEARCH_PATHS and value:
            yield from (
                cwd / place for place in value.split(":") if not place.startswith(("$", "~"))
            )


def _spellings(paths: Iterable[Path]) -> set[Path]:
    spelled = {Path(os.path.normpath(path)) for path in paths}
    return spelled | {_real(path) for path in spelled}


def _is_program(path: Path) -> bool:
    return not path.name.endswith(_PROSE) and os.access(path, os.X_OK)


def _words(command: str) -> list[str]:
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:
        words = command.split()
    found = []
    for word in words:
        found.append(re.sub(r"^\$\{?PWD\}?/", "./", word.rpartition("=")[2]))
        # As in sh -c "…".
        if word != command and re.search(r"\s", word):
            found += _words(word)
    return found


def _inside(root: Path, paths: Iterable[Path]) -> Iterator[Path]:
    return (path for path in paths if path != root and path.is_relative_to(root))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
