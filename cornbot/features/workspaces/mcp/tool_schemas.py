"""Put an MCP server's tools into a form that every provider accepts."""

import json
import re
from collections.abc import Iterable

from cornbot.core.ids import Json
from cornbot.features.workspaces.snapshots import ServerTool, digest

MAX_TOOLS = 112
"""OpenAI takes 128 in one request, and cornbot has tools of its own."""
_MAX_NAME_CHARS = 64
_MAX_DESCRIPTION_CHARS = 4096
_MAX_SCHEMA_BYTES = 32 * 2**10
_COMBINERS = ("allOf", "anyOf", "oneOf")


def tool_name(server: str, tool: str) -> str:
    """Return the name that the model sees.

    A tool always gets the same name, so an approval for one tool never applies to another.
    """
    plain = f"{server}__{tool}"
    name = re.sub(r"[^A-Za-z0-9_-]", "_", plain)
    name = name if name[0].isalpha() else f"mcp_{name}"
    if name == plain and len(name) <= _MAX_NAME_CHARS and plain.index("__") == len(server):
        return name
    return f"{name[: _MAX_NAME_CHARS - 9]}_{digest([server, tool])[:8]}"


def offered(
    server: str, listed: Iterable[tuple[str, str, Json]]
) -> tuple[tuple[ServerTool, ...], str | None]:
    """Convert each (name, description, schema). Also return a note if any tool was left out."""
    tools: dict[str, ServerTool] = {}
    oversized = 0
    for remote_name, description, schema in listed:
        if len(json.dumps(schema)) > _MAX_SCHEMA_BYTES or len(remote_name) > 1024:
            oversized += 1
            continue
        if len(description) > _MAX_DESCRIPTION_CHARS:
            description = description[:_MAX_DESCRIPTION_CHARS] + " [cut]"
        name = tool_name(server, remote_name)
        tools.setdefault(name, ServerTool(name, remote_name, description, _object_schema(schema)))
    notes = []
    if oversized:
        notes.append(f"left out for a schema over {_MAX_SCHEMA_BYTES // 1024} KiB: {oversized}")
    if len(tools) > MAX_TOOLS:
        notes.append(f"only its first {MAX_TOOLS} tools are offered")
    kept = sorted(list(tools.values())[:MAX_TOOLS], key=lambda tool: tool.name)
    return tuple(kept), "; ".join(notes) or None


def _object_schema(schema: Json) -> Json:
    """Flatten a schema's top level into a plain object, which is what providers require.

    Some constraints are dropped, but the server still checks them.
    """
    properties: Json = {}
    parts = [p for key in _COMBINERS if isinstance(schema.get(key), list) for p in schema[key]]
    for part in (*parts, schema):
        if isinstance(part, dict) and isinstance(part.get("properties"), dict):
            properties |= part["properties"]
    rest = {k: v for k, v in schema.items() if k not in (*_COMBINERS, "not", "enum", "$schema")}
    if not isinstance(rest.get("required", []), list):
        del rest["required"]
    return {**rest, "type": "object", "properties": properties}
