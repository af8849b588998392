"""The shape of the settings, read from their model."""

from collections.abc import Iterator
from typing import Any, get_args, get_origin

from pydantic import SecretStr

from cornbot.config.lines import Key
from cornbot.config.settings import Settings, Table

SECRET_FORMS = ("", "_file", "_env")


def fields_of(table: type[Table], kind: type) -> list[str]:
    """The names of the fields that hold this type."""
    return [
        name
        for name, field in table.model_fields.items()
        if kind in (field.annotation, *get_args(field.annotation))
    ]


def keys_of(table: type[Table]) -> list[str]:
    """Every key that the table may hold in a file."""
    secrets = fields_of(table, SecretStr)
    return [
        name + form
        for name in table.model_fields
        for form in (SECRET_FORMS if name in secrets else ("",))
    ]


def sections() -> Iterator[tuple[str, type[Table], bool]]:
    """Each top-level name, its table, and whether it holds many such tables by name."""
    for name, field in Settings.model_fields.items():
        for kind in (field.annotation, *get_args(field.annotation)):
            if get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Table):
                yield name, kind, get_origin(field.annotation) is dict


def table_at(key: Key) -> type[Table]:
    return next((table for name, table, _ in sections() if key[:1] == (name,)), Settings)


def tables_in(document: dict[str, Any]) -> Iterator[tuple[Key, type[Table], dict[str, Any]]]:
    """Each table that the document really has."""
    for name, table, many in sections():
        if not isinstance(found := document.get(name), dict):
            continue
        if many:
            yield from (((name, n), table, v) for n, v in found.items() if isinstance(v, dict))
        else:
            yield (name,), table, found
