"""Parse a `SKILL.md` file."""

import re
from dataclasses import dataclass

from cornbot.features.workspaces.errors import WorkspaceError

MAX_DESCRIPTION_CHARS = 1024
_MAX_FRONT_MATTER_CHARS = 16_384
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_FIELD = re.compile(r"^(name|description):[ \t]+([^\s\[{|>].*)$", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Skill:
    name: str
    description: str
    body: str


def parse(text: str, folder_name: str) -> Skill:
    found = _FRONT_MATTER.match(text[:_MAX_FRONT_MATTER_CHARS])
    if found is None:
        raise WorkspaceError(
            "SKILL.md must open with `name:` and `description:` between two lines of `---`."
        )
    fields = _fields(found[1])
    name, description = fields.get("name") or folder_name, fields.get("description")
    if not isinstance(description, str) or not description.strip():
        raise WorkspaceError("SKILL.md needs a `description:` that says when to use the skill.")
    if not isinstance(name, str) or not 0 < len(name.strip()) <= 64:
        raise WorkspaceError("The `name:` in SKILL.md must be text of at most 64 characters.")
    return Skill(" ".join(name.split()), " ".join(description.split()), text[found.end() :].strip())


def _fields(front_matter: str) -> dict[str, object]:
    import yaml

    try:
        # This loader leaves every value as text, so a skill may be called "no" or "1.10".
        fields = yaml.load(front_matter, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        # People write "description: Use when: …", which YAML forbids and other tools accept.
        fields = dict(_FIELD.findall(front_matter))
        if "description" not in fields:
            mark = getattr(error, "problem_mark", None)
            where = f", near line {mark.line + 2}" if mark else ""
            raise WorkspaceError(f"The head of SKILL.md is not valid YAML{where}.") from None
    return fields if isinstance(fields, dict) else {}
