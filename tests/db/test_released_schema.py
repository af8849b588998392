"""A migration that has run on someone's database will not run there again."""

import hashlib
import re

from cornbot.db.migrations import known_migrations

RELEASED = {
    1: "ec830ab31a4ee44e",
    2: "9fc1880336158007",
    3: "e218591e020504b3",
    4: "0b702ccf481387d4",
    5: "1696053b56ed46f8",
    6: "3aee8f0eccb198f0",
    7: "999bfbdd1a4cd225",
    8: "a16c3d04f515bb09",
    9: "79d854a4bd8685ca",
    10: "71df855058bf9829",
    11: "fca08949519e9738",
    12: "8be22757d7bcdc9a",
    13: "8845337e8d12f761",
    14: "5b649cb3fbd1007c",
    15: "17d2ecbcbe751ff4",
    16: "9d2d99015fef2d28",
    17: "c9003055e0d42edc",
    18: "27e4e46db3a6c814",
    19: "77e7f5b95b5da7ca",
    20: "791e047e8435e39d",
    21: "41edb9a9382fa73a",
    22: "6e4d7d2a313cec15",
    23: "f79573d072001c75",
    24: "5011aacf79cd01ea",
    25: "e6a394afd8f33670",
}


def test_released_migrations_are_never_edited():
    found = {}
    for migration in known_migrations():
        statements = " ".join(re.sub(r"--.*", "", migration.sql).split())
        found[migration.number] = hashlib.sha256(statements.encode()).hexdigest()[:16]
    assert found == RELEASED, "Put the change in a new migration, and add its digest here."
