"""Reading the homeserver's answers, which may have any shape."""

from typing import Any

from cornbot.core.errors import MatrixError
from cornbot.core.ids import Json


def is_absent(error: MatrixError) -> bool:
    """A proxy whose homeserver is away says 404 too, which must not lead to replacing anything."""
    return error.status == 404 and not error.passing


def object_at(value: Any, *path: str) -> Json:
    """The object at that path in untrusted JSON, or an empty one."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def text_at(value: Any, *path: str) -> str:
    """The string at that path in untrusted JSON, or an empty one."""
    found = object_at(value, *path[:-1]).get(path[-1])
    return found if isinstance(found, str) else ""


def list_at(value: Any, *path: str) -> list[Any]:
    found = object_at(value, *path[:-1]).get(path[-1])
    return found if isinstance(found, list) else []
