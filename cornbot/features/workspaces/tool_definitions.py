"""The names, descriptions and parameters of the built-in workspace tools."""

from dataclasses import dataclass

from cornbot.core.ids import Json
from cornbot.features.workspaces.errors import WorkspaceError

_TYPES: dict[str, type] = {"string": str, "integer": int, "boolean": bool}


@dataclass(frozen=True, slots=True)
class BuiltinTool:
    name: str
    description: str
    required: dict[str, Json]
    optional: dict[str, Json]

    @property
    def parameters(self) -> Json:
        properties = self.required | self.optional
        return {"type": "object", "properties": properties, "required": list(self.required)}

    def check(self, arguments: Json) -> Json:
        """Return the arguments that are not null. Raises WorkspaceError if any is wrong."""
        known = self.required | self.optional
        given = {key: value for key, value in arguments.items() if value is not None}
        problems = [f'"{key}" is missing' for key in self.required if key not in given]
        for key, value in given.items():
            if key not in known:
                problems.append(f'"{key}" is not one of {", ".join(known)}')
            elif type(value) is not _TYPES[known[key]["type"]]:
                problems.append(f'"{key}" must be of type {known[key]["type"]}')
            elif "minimum" in known[key] and value < known[key]["minimum"]:
                problems.append(f'"{key}" must be at least {known[key]["minimum"]}')
        if problems:
            raise WorkspaceError(f"Bad arguments for {self.name}: {'; '.join(problems)}.")
        return given


def _text(description: str) -> Json:
    return {"type": "string", "description": description}


def _count(description: str) -> Json:
    return {"type": "integer", "minimum": 1, "description": description}


_PATH = {"path": _text("The file's path in the workspace")}
_FOLDER = {"path": _text("A folder in the workspace; the top if left out")}

READ = BuiltinTool(
    "read_file",
    "Read a text file.",
    _PATH,
    {"offset": _count("The first line to read"), "limit": _count("How many lines to read")},
)
LIST = BuiltinTool(
    "list_files",
    "List a folder. The names of folders end in a slash.",
    {},
    _FOLDER | {"recursive": {"type": "boolean", "description": "List subfolders too"}},
)
SEARCH = BuiltinTool(
    "search_files",
    "Find the lines that contain some text, in any letter case.",
    {"query": _text("Plain text, not a regular expression")},
    _FOLDER | {"glob": _text("Search only files named like this, such as *.md")},
)
WRITE = BuiltinTool(
    "write_file",
    "Create a text file, or replace it whole.",
    _PATH | {"content": _text("The file's new text")},
    {},
)
EDIT = BuiltinTool(
    "edit_file",
    "Replace a passage in a text file.",
    _PATH | {"old_text": _text("The exact passage"), "new_text": _text("What replaces it")},
    {"replace_all": {"type": "boolean", "description": "Replace it wherever it occurs"}},
)
SHELL = BuiltinTool(
    "shell",
    "Run a shell command in the workspace, in a sandbox. Only changes to the workspace last.",
    {"command": _text("The command line")},
    {},
)
SKILL = BuiltinTool(
    "load_skill", "Read a skill's full instructions.", {"name": _text("The skill's name")}, {}
)
POST = BuiltinTool("post_file", "Send a file or picture from the workspace to the chat.", _PATH, {})
