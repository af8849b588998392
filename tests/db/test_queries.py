"""PostgreSQL accepts every query, including those that other tests run only on SQLite."""

import ast
import importlib
import re
from collections import defaultdict
from pathlib import Path

import cornbot.db
from cornbot.core.clock import Clock
from cornbot.core.errors import StorageError
from cornbot.db.postgres import PostgresDatabase

STATEMENT = re.compile(r"\s*(SELECT|INSERT|UPDATE|DELETE|WITH)\s")
# It is a SQLite file whichever database is in use.
ENCRYPTION_STORE = {"room_keys", "olm_sessions"}


def statements(node, names):
    """The statements in a module's source, but for those that are put together at run time."""
    if not isinstance(node, ast.Constant | ast.JoinedStr | ast.BinOp):
        for child in ast.iter_child_nodes(node):
            yield from statements(child, names)
        return
    try:
        text = eval(ast.unparse(node), {}, names)
    except Exception:
        return
    if isinstance(text, str) and STATEMENT.match(text) and "{" not in text:
        yield node.lineno, text


def shared_queries():
    for path in Path(cornbot.db.__file__).parent.glob("[a-z]*.py"):
        module = vars(importlib.import_module(f"cornbot.db.{path.stem}"))
        if "Tx" in module and "sqlite3" not in module and path.stem not in ENCRYPTION_STORE:
            names = defaultdict(lambda: "\0", module, placeholders=lambda _: "?")
            for line, sql in statements(ast.parse(path.read_text()), names):
                if "\0" not in sql:
                    yield f"{path.name}:{line}", sql


async def test_postgresql_can_plan_every_shared_query(database_url, cleanup):
    db = await PostgresDatabase.open(database_url, Clock())
    cleanup.push_async_callback(db.close)
    queries, refused = list(shared_queries()), []
    for place, sql in queries:
        try:
            await db.write(lambda tx, sql=sql: tx.all(f"EXPLAIN {sql}", *[None] * sql.count("?")))
        except StorageError as error:
            refused.append(f"{place}: {str(error).partition('failed: ')[2]}")
    assert len(queries) > 100
    assert not refused, "\n".join(refused)
