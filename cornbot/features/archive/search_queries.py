"""The full-text index of the vault: an SQLite file of its own, whichever database is in use."""

import os
import sqlite3
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from cornbot.db.database import to_json

FILE_NAME = "search.db"
# Deleting a passage needs the very words that it was added with, and those depend on Unicode.
_VERSION = 1_000_000 + int(unicodedata.unidata_version.replace(".", ""))
_SCHEMA = f"""
BEGIN;
CREATE TABLE archives (
    id INTEGER PRIMARY KEY, path TEXT NOT NULL UNIQUE, stamp TEXT NOT NULL,
    room TEXT NOT NULL, day TEXT NOT NULL, event TEXT
);
CREATE INDEX archives_by_room ON archives (room);
CREATE TABLE passages (id INTEGER PRIMARY KEY, archive INTEGER NOT NULL, room TEXT NOT NULL);
CREATE INDEX passages_by_archive ON passages (archive);
CREATE TABLE texts (id INTEGER PRIMARY KEY, text TEXT NOT NULL);
CREATE TABLE events (event TEXT, archive INTEGER, PRIMARY KEY (event, archive)) WITHOUT ROWID;
CREATE INDEX events_by_archive ON events (archive);
CREATE VIRTUAL TABLE words USING fts5(said, content='', tokenize='ascii');
PRAGMA user_version = {_VERSION};
COMMIT;
"""
NO_ROOM = ""
# Words that are everywhere say little, so of their archives only the latest are ranked.
_MOST_RANKED = 1000


@dataclass(frozen=True, slots=True)
class Found:
    path: str
    room: str
    day: str
    event: str | None
    """Where in its room the conversation began."""
    text: str
    events: frozenset[str] = frozenset()
    """The messages whose words the index holds for this archive."""


class SearchFile:
    """For one thread only. Changes last once `commit` is called."""

    def __init__(self, path: Path, words: Callable[[str], list[str]]) -> None:
        self._words = words
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        self._db = sqlite3.connect(path)
        try:
            self._db.execute("PRAGMA secure_delete = ON")
            version = self._db.execute("PRAGMA user_version").fetchone()[0]
            if not version:
                self._db.executescript(_SCHEMA)
            elif version != _VERSION:
                raise sqlite3.DatabaseError("written by another version")
        except sqlite3.Error:
            self._db.close()
            raise

    def stamps(self) -> dict[str, str]:
        return dict(self._db.execute("SELECT path, stamp FROM archives"))

    def stamp(self, path: str) -> str | None:
        row = self._db.execute("SELECT stamp FROM archives WHERE path = ?", (path,)).fetchone()
        return row[0] if row else None

    def rooms(self) -> list[str]:
        return [room for (room,) in self._db.execute("SELECT DISTINCT room FROM archives")]

    def holding(self, event: str) -> list[str]:
        sql = "SELECT path FROM events JOIN archives ON id = archive WHERE events.event = ?"
        return [path for (path,) in self._db.execute(sql, (event,))]

    def add(self, about: Found, stamp: str, passages: Iterable[str], events: Iterable[str]) -> None:
        sql = self._db.execute
        row = (about.path, stamp, about.room, about.day, about.event)
        archive = sql("INSERT INTO archives VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid
        for text in passages:
            passage = sql("INSERT INTO passages VALUES (NULL, ?, ?)", (archive, about.room))
            row_id, words = passage.lastrowid, " ".join(self._words(text))
            sql("INSERT INTO texts VALUES (?, ?)", (row_id, text))
            sql("INSERT INTO words (rowid, said) VALUES (?, ?)", (row_id, words))
        self._db.executemany("INSERT INTO events VALUES (?, ?)", ((e, archive) for e in {*events}))

    def remove(self, path: str) -> None:
        sql = self._db.execute
        for (archive,) in sql("SELECT id FROM archives WHERE path = ?", (path,)).fetchall():
            for (row_id,) in sql("SELECT id FROM passages WHERE archive = ?", [archive]).fetchall():
                (text,) = sql("SELECT text FROM texts WHERE id = ?", [row_id]).fetchone()
                words = " ".join(self._words(text))
                sql(
                    "INSERT INTO words (words, rowid, said) VALUES ('delete', ?, ?)",
                    (row_id, words),
                )
                sql("DELETE FROM texts WHERE id = ?", [row_id])
            sql("DELETE FROM passages WHERE archive = ?", [archive])
            sql("DELETE FROM events WHERE archive = ?", [archive])
            sql("DELETE FROM archives WHERE id = ?", [archive])

    def purge(self) -> None:
        """Rewrite the word list, which otherwise keeps the words of removed passages."""
        self._db.execute("INSERT INTO words (words) VALUES ('optimize')")

    def search(self, phrases: Sequence[str], rooms: Collection[str], limit: int) -> list[Found]:
        """The best passage of each of the best archives that hold every phrase."""
        # Quoted, an operator is a word like any other. A longer word finds its plural too.
        quoted = ('"{}"{}'.format(p.replace('"', '""'), "*" * (len(p) > 3)) for p in phrases)
        matches = self._db.execute(
            "SELECT archive, bm25(words), passages.id FROM words CROSS JOIN passages"
            " ON passages.id = words.rowid"
            " WHERE words MATCH ? AND room IN (SELECT value FROM json_each(?))"
            " ORDER BY words.rowid DESC",
            (" ".join(quoted), to_json(list(rooms))),
        )
        scored: dict[int, tuple[float, int]] = {}
        with closing(matches):
            for archive, score, passage in matches:
                scored[archive] = min((score, passage), scored.get(archive, (score, passage)))
                if len(scored) == _MOST_RANKED:
                    break
        ranked = sorted(scored, key=lambda archive: scored[archive][0])
        best = {archive: scored[archive][1] for archive in ranked[:limit]}
        sql = (
            "SELECT path, room, day, event, text FROM archives, texts"
            " WHERE archives.id = ? AND texts.id = ?"
        )
        found = [Found(*self._db.execute(sql, pair).fetchone()) for pair in best.items()]
        return [
            replace(each, events=self._events(id_)) for each, id_ in zip(found, best, strict=True)
        ]

    def _events(self, archive: int) -> frozenset[str]:
        rows = self._db.execute("SELECT event FROM events WHERE archive = ?", (archive,))
        return frozenset(event for (event,) in rows)

    def commit(self) -> None:
        self._db.commit()

    def close(self) -> None:
        self._db.close()
