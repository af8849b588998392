"""List the tables and keys that a file may have, by inspecting the `Settings` model."""

from collections.abc import Iterator
from typing import Any, NamedTuple, get_args, get_origin

from pydantic import SecretStr

from cornbot.config.key_line_numbers import Key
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


class Section(NamedTuple):
    """A table that the file may have."""

    name: str
    """Dotted for a table inside another, such as `memory.embeddings`."""
    table: type[Table]
    many: bool
    """Whether it holds many such tables by name, as `models` does."""

    @property
    def key(self) -> Key:
        return tuple(self.name.split("."))


def sections(parent: type[Table] = Settings, prefix: str = "") -> Iterator[Section]:
    """Yield every section, each before those inside it."""
    for name, field in parent.model_fields.items():
        for kind in (field.annotation, *get_args(field.annotation)):
            if get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Table):
                many = get_origin(field.annotation) is dict
                yield Section(prefix + name, kind, many)
                if not many:
                    yield from sections(kind, f"{prefix}{name}.")


def section_at(key: Key) -> Section | None:
    """Return the innermost section that `key` names or lies in."""
    around = [section for section in sections() if key[: len(section.key)] == section.key]
    return around[-1] if around else None


def table_at(key: Key) -> type[Table]:
    section = section_at(key)
    return section.table if section else Settings


def tables_in(document: dict[str, Any]) -> Iterator[tuple[Key, type[Table], dict[str, Any]]]:
    """Yield the key, the model and the values of each table that the document has."""
    for section in sections():
        found: Any = document
        for name in section.key:
            found = found.get(name) if isinstance(found, dict) else None
        if not isinstance(found, dict):
            continue
        if section.many:
            for name, values in found.items():
                if isinstance(values, dict):
                    yield (*section.key, name), section.table, values
        else:
            yield section.key, section.table, found
