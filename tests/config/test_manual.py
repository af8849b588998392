"""The manual lists exactly the settings that exist, with their defaults."""

import re
from pathlib import Path

import pytest
import tomli

from cornbot.config.introspection import sections

PAGE = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
TABLES = {
    name: dict(re.findall(r"(?m)^\| `(\w+)` \| (.*?) \|", text))
    for name, text in re.findall(r"(?ms)^## `\[([a-z]+(?:\.[a-z]+)*)(.*?)(?=^## |\Z)", PAGE)
}


@pytest.mark.parametrize(("name", "table"), [section[:2] for section in sections()])
def test_each_table_is_described_as_it_is(name, table):
    assert TABLES[name].keys() == table.model_fields.keys()
    for key, field in table.model_fields.items():
        shown = TABLES[name][key]
        if field.is_required():
            assert shown == "required" or name == "storage"
        elif field.default in (None, (), {}) or key == "system_prompt":
            assert shown != "required" and not shown.startswith("`"), key
        else:
            assert tomli.loads(f"value = {shown.strip('`')}")["value"] == field.default, key
