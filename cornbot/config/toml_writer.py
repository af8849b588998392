"""Write Python values as TOML."""

import json
from collections.abc import Mapping
from pathlib import Path

from pydantic import SecretStr


def as_toml(value: object) -> str:
    """Return the value as one line of TOML. A secret is written in clear text."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{as_toml(k)} = {as_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(as_toml, value)) + "]"
    if isinstance(value, SecretStr):
        value = value.get_secret_value()
    # JSON strings, numbers and booleans are valid TOML, except that TOML needs DEL to be escaped.
    plain = str(value) if isinstance(value, Path) else value
    return json.dumps(plain, ensure_ascii=False).replace("\x7f", "\\u007f")
