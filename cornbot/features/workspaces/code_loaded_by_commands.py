"""Find the files and folders that a command line may load code from.

Startup commands and MCP servers run outside the sandbox. If a tool could change a file that they
run, the model could escape the sandbox, so `protected_paths.py` makes these files read-only.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".bash", ".rb", ".pl", ".php", ".jar")
_PROSE = (".md", ".txt", ".csv", ".log")
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH", "LD_LIBRARY_PATH")
_NODE = ("package.json", "node_modules", ".npmrc")
_PYTHON = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", ".venv")
_UV = (*_PYTHON, "uv.toml", "uv.lock", ".python-version")
# For each program, the files that it loads from its working folder by default.
_IMPLICIT_FILES: dict[str, tuple[str, ...]] = {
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


def safe_python_environment(root: Path, cwd: Path, command: Sequence[str]) -> dict[str, str]:
    """Return variables that stop Python, run by this command, from importing what tools wrote."""
    words = [""]
    for part in command:
        inner = words_of(part.replace("\n", "\n;"))
        words += inner if inner == [part] else [part, *inner]
    after_script = False  # arguments after a script are the script's, not Python's
    for before, word in pairwise(words):
        if word.endswith(".py") and Path(os.path.realpath(cwd / word)).parent == root:
            return {"PYTHONSAFEPATH": "1"}
        if re.search(r"[\s;&|()]|(^|/)python[\d.]*$", word):
            after_script = False
        elif after_script or re.fullmatch(r"(.*/)?(ba|da|z)?sh -[a-z]*c", f"{before} {word}"):
            continue
        else:
            after_script = word.endswith(".py")
        if re.fullmatch(r"-|-[A-Za-z]*[mc]", word):
            return {"PYTHONSAFEPATH": "1"}
    return {}


def paths_run_by(words: Sequence[str], cwd: Path, root: Path) -> Iterator[Path]:
    """Yield the paths in `root` from which this command may load code or configuration."""
    folders = [cwd]
    for word in words:
        for path in [Path(os.path.normpath(folder / word)) for folder in folders]:
            if not path.is_relative_to(root) or len(os.fsencode(path.name)) > 255:
                continue
            if os.path.isdir(path) and not path.name.endswith(_SCRIPTS):  # noqa: PTH112
                folders += [path] if path not in folders else []
            elif path.name.endswith(_SCRIPTS) or _is_program(path):
                if os.path.lexists(path) or word.startswith("./") or not re.search(r"\s|:", word):
                    # A script may import files beside it. A program in bin/ may load its whole
                    # environment.
                    home = path.parents[1] if path.parent.name == "bin" else path.parent
                    yield home if home != root and home.is_relative_to(root) else path
            elif os.path.lexists(path) and not path.name.endswith(_PROSE):
                yield path
    for word in words:
        for name in _IMPLICIT_FILES.get(word.rpartition("/")[2], ()):
            yield from (folder / name for folder in folders)


def variables_set_by(command: str) -> list[tuple[str, str]]:
    plain = re.sub(r"\$\{?PWD\}?|\$\(pwd\)", ".", re.sub("[\"']", "", command))
    return re.findall(r"(\w+)=([^\s;&|]*)", plain)


def code_search_folders(variables: Iterable[tuple[str, str]], cwd: Path) -> Iterator[Path]:
    """Yield the folders in which programs will look for code."""
    for variable, value in variables:
        if variable in _SEARCH_PATHS and value:
            yield from (
                cwd / place for place in value.split(":") if not place.startswith(("$", "~"))
            )


def _is_program(path: Path) -> bool:
    return not path.name.endswith(_PROSE) and os.access(path, os.X_OK)


def words_of(command: str) -> list[str]:
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:
        words = command.split()
    found = []
    for word in words:
        found.append(re.sub(r"^\$\{?PWD\}?/", "./", word.rpartition("=")[2]))
        # A word with spaces may itself be a command line, as in sh -c "…".
        if word != command and re.search(r"\s", word):
            found += words_of(word)
    return found
