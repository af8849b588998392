"""Fill dataclasses from query results, matching columns to fields by name."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from enum import Enum
from functools import lru_cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from cornbot.db.interface import Row, T

_Converter = Callable[[Any], Any]


def build_rows(row_class: type[T], columns: tuple[str, ...], rows: Sequence[Row]) -> list[T]:
    """Make one instance per row. Raises TypeError if the columns do not fit the class."""
    cache_key: type = row_class
    return list(map(_row_builder(cache_key, columns), rows))


@lru_cache(maxsize=512)
def _row_builder(row_class: type[Any], columns: tuple[str, ...]) -> Callable[[Row], Any]:
    """Inspect the class once per query, so that each row costs little more than its `__init__`."""
    fields = [field for field in dataclasses.fields(row_class) if field.init]
    known = {field.name for field in fields}
    if unfit := [name for name in columns if name not in known or columns.count(name) > 1]:
        raise TypeError(f"{row_class.__name__} needs one field for each of the columns {unfit}.")

    hints = get_type_hints(row_class)
    converters = [
        (index, convert)
        for index, name in enumerate(columns)
        if (convert := _converter(hints[name]))
    ]
    positional = tuple(field.name for field in fields if not field.kw_only)
    in_order = columns == positional[: len(columns)]

    def build(row: Row) -> Any:
        values = list(row)
        for index, convert in converters:
            if values[index] is not None:
                values[index] = convert(values[index])
        if in_order:
            return row_class(*values)
        return row_class(**dict(zip(columns, values, strict=True)))

    return build


def _converter(hint: Any) -> _Converter | None:
    """Both databases store a bool as an integer, an enum as its value and a dict as JSON text."""
    if get_origin(hint) in (Union, UnionType):
        members = [member for member in get_args(hint) if member is not NoneType]
        return _converter(members[0]) if len(members) == 1 else None
    if get_origin(hint) is dict:
        return json.loads
    if hint is bool or (isinstance(hint, type) and issubclass(hint, Enum)):
        converter: _Converter = hint
        return converter
    return None
