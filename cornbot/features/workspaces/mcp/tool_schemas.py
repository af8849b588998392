"""Puts an MCP server's tools into a form that every provider accepts."""

import json
import re
from collections.abc import Iterable

from cornbot.core.ids import Json
from cornbot.features.workspaces.snapshot import ServerTool, digest

MOST_TOOLS = 112
"""OpenAI takes 128 in one request, and cornbot has tools of its own."""
_LONGEST_NAME = 64
_LONGEST_DESCRIPTION = 4096
_LARGEST_SCHEMA = 32 * 2**10
_COMBINERS = ("allOf", "anyOf", "oneOf")


def tool_name(server: str, tool: str) -> str:
    """Depends on nothing but the pair, so that a permission can never pass to another tool."""
    plain = f"{server}__{tool}"
    name = re.sub(r"[^A-Za-z0-9_-]", "_", plain)
    name = name if name[0].isalpha() else f"mcp_{name}"
    if name == plain and len(name) <= _LONGEST_NAME and plain.index("__") == len(server):
        return name
    return f"{name[: _LONGEST_NAME - 9]}_{digest([server, tool])[:8]}"


def offered(
    server: str, listed: Iterable[tuple[str, str, Json]]
) -> tuple[tuple[ServerTool, ...], str | None]:
    """From each tool's name, description and schema: the tools, and a note on any left out."""
    tools: dict[str, ServerTool] = {}
    oversized = 0
    for remote_name, description, schema in listed:
        if len(json.dumps(schema)) > _LARGEST_SCHEMA or len(remote_name) > 1024:
            oversized += 1
            continue
        if len(description) > _LONGEST_DESCRIPTION:
            description = description[:_LONGEST_DESCRIPTION] + " [cut]"
        name = tool_name(server, remote_name)
        tools.setdefault(name, ServerTool(name, remote_name, description, _object_schema(schema)))
    notes = []
    if oversized:
        notes.append(f"left out for a schema over {_LARGEST_SCHEMA // 1024} KiB: {oversized}")
    if len(tools) > MOST_TOOLS:
        notes.append(f"only its first {MOST_TOOLS} tools are offered")
    kept = sorted(list(tools.values())[:MOST_TOOLS], key=lambda tool: tool.name)
    return tuple(kept), "; ".join(notes) or None


def _object_schema(schema: Json) -> Json:
    """Providers want a plain object at the top. The server still checks what is dropped here."""
    properties: Json = {}
    parts = [p for key in _COMBINERS if isinstance(schema.get(key), list) for p in schema[key]]
    for part in (*parts, schema):
        if isinstance(part, dict) and isinstance(part.get("properties"), dict):
            properties |= part["properties"]
    rest = {k: v for k, v in schema.items() if k not in (*_COMBINERS, "not", "enum", "$schema")}
    if not isinstance(rest.get("required", []), list):
        del rest["required"]
    return {**rest, "type": "object", "properties": properties}
