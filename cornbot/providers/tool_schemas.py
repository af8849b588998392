"""Rewrite a tool's JSON Schema into a form that model providers accept.

MCP servers publish any JSON Schema, valid or not, and a provider refuses the whole request if it
dislikes one tool. There are two forms:

- `standard_schema` is for every provider. It inlines `$ref`, replaces `true` with `{}`, gives
  arrays `items`, and turns `allOf`, `oneOf` and `const` into keywords that Ollama also reads.
- `minimal_schema` is the small subset that Gemini accepts. It is also tried on any provider that
  has refused the standard form.

A constraint that has to be removed is added to the description, so the model still sees it. The
MCP server checks the arguments against its own schema in any case.
"""

import json
import re
import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from cornbot.core.executor_types import Tool, ToolCall, ToolResult
from cornbot.core.ids import Json, derived_id

_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_NUMBERS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_CONSTRAINTS = (*_NUMBERS, *_COUNTS, "multipleOf", "uniqueItems", "pattern", "format", "default")
_MAX_DEPTH = 12
# References can multiply: ten definitions that each use the next one twice make 1,024 copies.
_MAX_INLINED_CHARS = 32_000
# The argument names that both Anthropic and Gemini accept.
_ARGUMENT_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_.-]{0,63}")


def portable_tool(tool: Tool) -> Tool:
    """Return the tool with a standard schema, and with argument names that providers accept.

    An argument such as `filter[x]` is offered under an alias. The tool gets the real name back.
    """
    schema = json.loads(_standard_schema_text(json.dumps(tool.parameters)))
    aliases = {
        name: _alias(name)
        for name in schema.get("properties", {})
        if not _ARGUMENT_NAME.fullmatch(name)
    }
    if not aliases:
        return replace(tool, parameters=schema)
    schema["properties"] = {aliases.get(k, k): v for k, v in schema["properties"].items()}
    if "required" in schema:
        schema["required"] = [aliases.get(name, name) for name in schema["required"]]
    real_names = {alias: name for name, alias in aliases.items()}

    async def run(call: ToolCall) -> ToolResult:
        arguments = {real_names.get(name, name): value for name, value in call.arguments.items()}
        return await tool.run(replace(call, arguments=arguments))

    return replace(tool, parameters=schema, run=run)


@lru_cache(maxsize=128)
def _standard_schema_text(schema: str) -> str:
    """Cache `standard_schema` by the schema's JSON, since every turn offers the same tools."""
    return json.dumps(standard_schema(json.loads(schema)))


def _alias(name: str) -> str:
    readable = re.sub(r"[^a-zA-Z0-9]+", "_", name).strip("_")[:50]
    # The suffix keeps `filter[x]` and `filter(x)` apart.
    return f"arg_{readable}_{derived_id('arg', ascii(name))[-6:]}"


def standard_schema(schema: Json) -> Json:
    """Return a valid schema without references, which is a plain object at the top."""
    result = _Normalizer(schema).normalize(schema, depth=0, open_references=("#",))
    properties = result.get("properties", {})
    for branch in result.pop("anyOf", ()):
        properties = branch.get("properties", {}) | properties
    for keyword in ("enum", "items"):
        result.pop(keyword, None)
    return result | {"type": "object", "properties": properties}


class _Normalizer:
    """Builds a new schema from the keywords of the old one that are known and well formed."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._inlined_chars = 0

    def normalize(self, node: object, depth: int, open_references: tuple[str, ...]) -> Json:
        if not isinstance(node, dict) or depth > _MAX_DEPTH:
            return {}

        def child(value: object) -> Json:
            return self.normalize(value, depth + 1, open_references)

        result = self._inline(node.get("$ref"), depth, open_references)
        for part in _list(node.get("allOf")):
            result = _merge(result, child(part))
        own = _scalar_keywords(node)
        if isinstance(properties := node.get("properties"), dict):
            # `false` means that the property must not be given.
            own["properties"] = {k: child(v) for k, v in properties.items() if v is not False}
        if branches := _list(node.get("anyOf")) or _list(node.get("oneOf")):
            own["anyOf"] = [child(branch) for branch in branches]
        if positions := _list(node.get("prefixItems")) or _list(node.get("items")):
            own["items"] = {"anyOf": [child(position) for position in positions]}
        elif "items" in node:
            own["items"] = child(node["items"])
        if isinstance(extra := node.get("additionalProperties"), bool | dict):
            own["additionalProperties"] = extra if isinstance(extra, bool) else child(extra)
        result = _merge(result, own)
        if "array" in _types(result):
            result.setdefault("items", {})
        if "required" in result:
            result["required"] = list(dict.fromkeys(result["required"]))
        return result

    def _inline(self, reference: object, depth: int, open_references: tuple[str, ...]) -> Json:
        if not isinstance(reference, str):
            return {}
        target = self._resolve(reference)
        if reference in open_references or self._inlined_chars > _MAX_INLINED_CHARS:
            # A recursive or huge type cannot be written out, so only its outer type is kept.
            kind = target.get("type") if isinstance(target, dict) else None
            return self.normalize({"type": kind}, depth, open_references)
        self._inlined_chars += len(json.dumps(target))
        return self.normalize(target, depth + 1, (*open_references, reference))

    def _resolve(self, reference: str) -> object:
        """Follow a JSON pointer inside this schema. Other documents are never fetched."""
        document, *path = unquote(reference).split("/")
        node: object = self._root if document == "#" else None
        for segment in path:
            if isinstance(node, list):
                node = {str(index): item for index, item in enumerate(node)}
            key = segment.replace("~1", "/").replace("~0", "~")
            node = node.get(key) if isinstance(node, dict) else None
        return node


def _scalar_keywords(node: Json) -> Json:
    """Return the keywords that hold no further schemas."""
    result = {k: node[k] for k in ("title", "description") if isinstance(node.get(k), str)}
    if types := [kind for kind in _TYPES if kind in _types(node)]:
        result["type"] = types[0] if len(types) == 1 else types
    if values := [node["const"]] if "const" in node else _list(node.get("enum")):
        result["enum"] = values
    if isinstance(node.get("required"), list):
        result["required"] = [name for name in node["required"] if isinstance(name, str)]
    constraints = {keyword: node[keyword] for keyword in _CONSTRAINTS if keyword in node}
    valid = {k: value for k, value in constraints.items() if _is_valid_constraint(k, value)}
    invalid = {k: value for k, value in constraints.items() if k not in valid}
    return _add_to_description(result | valid, invalid)


def _is_valid_constraint(keyword: str, value: Any) -> bool:
    if keyword in _NUMBERS:
        return type(value) in (int, float)
    if keyword in _COUNTS:
        return type(value) is int and value >= 0
    if keyword == "multipleOf":
        return type(value) in (int, float) and value > 0
    if keyword == "uniqueItems":
        return isinstance(value, bool)
    if keyword == "pattern":
        return isinstance(value, str) and _compiles(value)
    return keyword == "default" or isinstance(value, str)


def _compiles(pattern: str) -> bool:
    # OpenAI refuses patterns such as `\p{L}`, which JavaScript has and Python lacks.
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return False
    return True


def _merge(first: Json, second: Json) -> Json:
    merged = first | second
    if "properties" in first and "properties" in second:
        merged["properties"] = first["properties"] | second["properties"]
    if "required" in first and "required" in second:
        merged["required"] = first["required"] + second["required"]
    return merged


def minimal_schema(schema: Json) -> Json:
    """Reduce a standard schema to types, descriptions, properties, items and string enums."""
    removed = {keyword: schema[keyword] for keyword in _CONSTRAINTS if keyword in schema}
    values = schema.get("enum", [])
    has_string_enum = bool(values) and all(isinstance(value, str) and value for value in values)
    if values and not has_string_enum:
        removed["enum"] = values
    described = {"description": schema["description"]} if "description" in schema else {}
    described = _add_to_description(described, removed)

    types = [kind for kind in _types(schema) if kind != "null"]
    if not types and has_string_enum:
        types = ["string"]
    elif not types and "properties" in schema:
        types = ["object"]
    branches = [branch for branch in schema.get("anyOf", ()) if _types(branch) != ["null"]]
    if branches and "properties" not in schema:
        inherited = {key: schema[key] for key in ("type", "items") if key in schema}
        options = [minimal_schema(inherited | branch) for branch in branches]
    else:
        # Every value needs a type, so "anything" is written as a choice of types.
        types = types or ["string", "number", "boolean", "object"]
        options = [_minimal_of_type(schema, kind, has_string_enum) for kind in types]
    options = [each for option in options for each in option.get("anyOf", [option])]
    # `anyOf` may have no other keyword beside it, so the first option carries the description.
    options[0] |= described
    return options[0] if len(options) == 1 else {"anyOf": options}


def _minimal_of_type(schema: Json, kind: str, has_string_enum: bool) -> Json:
    result: Json = {"type": kind}
    if kind == "string" and has_string_enum:
        result["enum"] = schema["enum"]
    elif kind == "array":
        result["items"] = minimal_schema(schema.get("items", {}))
    elif kind == "object" and "properties" in schema:
        properties = schema["properties"]
        result["properties"] = {name: minimal_schema(each) for name, each in properties.items()}
        if required := [name for name in schema.get("required", ()) if name in properties]:
            result["required"] = required
    return result


def _add_to_description(schema: Json, constraints: Json) -> Json:
    if not constraints:
        return schema
    listed = ", ".join(f"{k}: {json.dumps(v, ensure_ascii=False)}" for k, v in constraints.items())
    return schema | {"description": f"{schema.get('description', '')} ({listed})".lstrip()}


def _types(schema: Json) -> list[Any]:
    kind = schema.get("type")
    return [kind] if isinstance(kind, str) else _list(kind)


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def function_tools(tools: Iterable[Tool]) -> list[Json]:
    """Describe tools in the format that Chat Completions and Ollama share."""
    return [
        {
            "type": "function",
            "function": {
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters,
            },
        }
        for tool in tools
    ]
