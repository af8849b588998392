"""Reading JSON from a server, where any value may be of the wrong type."""

from cornbot.core.ids import Json


def section(holder: object, *names: str) -> Json:
    for name in names:
        holder = holder.get(name) if isinstance(holder, dict) else None
    return holder if isinstance(holder, dict) else {}


def objects(value: object) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
