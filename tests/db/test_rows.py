from dataclasses import dataclass
from enum import StrEnum

import pytest


class Color(StrEnum):
    RED = "red"


@dataclass(frozen=True, slots=True)
class Item:
    name: str
    is_sold: bool
    color: Color | None = None


async def test_rows_are_filled_by_column_name(db):
    shuffled = "SELECT 'red' AS color, 1 AS is_sold, CAST(? AS TEXT) AS name"
    item = await db.read(lambda tx: tx.one_as(Item, shuffled, "a\0b"))
    assert item.name == "a\0b"
    assert item.is_sold is True
    assert item.color is Color.RED

    in_order = "SELECT 'x' AS name, 0 AS is_sold, NULL AS color"
    assert await db.read(lambda tx: tx.all_as(Item, in_order)) == [Item("x", is_sold=False)]
    assert await db.read(lambda tx: tx.one_as(Item, f"{in_order} WHERE 1 = 0")) is None
    with pytest.raises(TypeError, match="colour"):
        await db.read(lambda tx: tx.all_as(Item, "SELECT 1 AS colour WHERE 1 = 0"))
