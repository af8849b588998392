"""Searching everything that a bot has written to its state folder."""

from contextlib import suppress

import psycopg


def files_holding(bot, words):
    found = []
    for path in bot.state.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):
            if path.is_file() and words.encode() in path.read_bytes():
                found.append(path)
    return found


def stored_text(folder, database_url=None):
    """The bytes of every file under `folder`, and every row that PostgreSQL holds, as one text."""
    parts = []
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            if path.is_file():
                parts.append(path.read_bytes())
    if database_url:
        with psycopg.connect(database_url) as connection:
            sql = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
            for (table,) in connection.execute(sql).fetchall():
                parts += [repr(row).encode() for row in connection.execute(f'TABLE "{table}"')]
    return b"\n".join(parts).decode("latin-1")
