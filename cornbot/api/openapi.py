"""Describes the route table as an OpenAPI document."""

import re
from collections.abc import Sequence

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from cornbot.api import schemas
from cornbot.core.ids import Json
from cornbot.route_types import VERSIONS, Route

_REFERENCE = "#/components/schemas/{model}"


def document(routes: Sequence[Route]) -> Json:
    named = [schemas.Error, *(model for route in routes for model in (route.body, route.answer))]
    models = dict.fromkeys(model for model in named if isinstance(model, type))
    _, definitions = models_json_schema(
        [(model, "validation") for model in models], ref_template=_REFERENCE
    )
    paths: dict[str, Json] = {}
    for route in routes:
        for path, _version in route.mounts():
            paths.setdefault(path, {})[route.method.lower()] = _operation(route, path)
    return {
        "openapi": "3.1.0",
        "info": {"title": "cornbot", "version": str(VERSIONS[-1])},
        "paths": paths,
        "security": [{"token": []}],
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route, path: str) -> Json:
    text = {"type": "string"}
    parameters: list[Json] = [
        {"name": name, "in": "path", "required": True, "schema": text}
        for name in re.findall(r"\{(\w+)\}", path)
    ]
    parameters += [
        {"name": name, "in": "query", "description": description, "schema": text}
        for name, description in route.query.items()
    ]
    operation: Json = {
        "operationId": "_".join(re.findall(r"\w+", f"{route.method.lower()} {path}")),
        "summary": route.summary,
        "parameters": parameters,
        "responses": {
            "200": {"description": "Success", "content": _content(route.answer)},
            "default": {"description": "What went wrong", "content": _content(schemas.Error)},
        },
    }
    if route.body:
        required = any(field.is_required() for field in route.body.model_fields.values())
        operation["requestBody"] = {"required": required, "content": _content(route.body)}
    if route.scope:
        operation["security"] = [{"token": [route.scope]}]
    if route.public:
        operation["security"] = []
    return operation


def _content(kind: type[BaseModel] | str) -> Json:
    if isinstance(kind, str):
        return {kind: {}}
    return {"application/json": {"schema": {"$ref": _REFERENCE.format(model=kind.__name__)}}}
