"""Read JSON from a server, where any value may be of the wrong type."""

from typing import Any

from cornbot.core.ids import Json


def section(holder: object, *names: str) -> Json:
    """Return the object at that path, or an empty one."""
    for name in names:
        holder = holder.get(name) if isinstance(holder, dict) else None
    return holder if isinstance(holder, dict) else {}


def objects(value: object) -> list[Json]:
    """Return the objects in a list, skipping its other items."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def text_at(holder: object, *path: str) -> str:
    """Return the string at that path, or an empty one."""
    found = section(holder, *path[:-1]).get(path[-1])
    return found if isinstance(found, str) else ""


def list_at(holder: object, *path: str) -> list[Any]:
    """Return the list at that path, or an empty one."""
    found = section(holder, *path[:-1]).get(path[-1])
    return found if isinstance(found, list) else []
