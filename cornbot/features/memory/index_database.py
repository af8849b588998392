"""Store and query the memory search index, which is a separate SQLite file even with PostgreSQL.

Every passage has a key, made of three numbers:

    source (25 bits) | group (18 bits) | place in the source (20 bits)

A source is a session or an archive. Each room has up to two groups: one for its legacy archives,
and one for all its other sources. So the keys alone tell which room a match is in and which matches
are neighbours, and a search can go through thousands of matches without reading a row for each.

The word index (FTS5) says only which passages hold a term. `ranking.py` does the scoring.
Finding a passage's terms is the slow part of storing it, so a long text is stored without them,
and `add_terms` then adds them a few passages at a time.
Deleted rows are overwritten at once, but the word index keeps their terms until `purge`.
"""

import json
import os
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from cornbot.core.ids import RoomId
from cornbot.db.interface import placeholders
from cornbot.features.memory import tokenizer
from cornbot.features.memory.index_types import (
    NO_ROOM,
    Message,
    Passage,
    Progress,
    Source,
    SourceContent,
)
from cornbot.features.memory.scope_types import ALWAYS, Scope

FILE_NAME = "search.db"
PLACE_BITS, _GROUP_BITS = 20, 18
SOURCE_SHIFT = PLACE_BITS + _GROUP_BITS
GROUP_MASK = 2**_GROUP_BITS - 1
CHARS_IN_A_STEP = 12_000
"""The characters indexed in one transaction, roughly. It is small because searches wait for it."""

# Increase this number whenever the schema or the terms change. The index is then rebuilt.
_VERSION = 4
_SCHEMA = """
CREATE TABLE settings (name TEXT PRIMARY KEY, value NOT NULL);
CREATE TABLE groups (
    id INTEGER PRIMARY KEY, room TEXT NOT NULL, is_legacy INTEGER NOT NULL,
    passage_count INTEGER NOT NULL DEFAULT 0, earliest REAL NOT NULL DEFAULT 1e18,
    UNIQUE (room, is_legacy)
);
CREATE TABLE sources (
    id INTEGER PRIMARY KEY, group_id INTEGER NOT NULL,
    name TEXT NOT NULL, is_archive INTEGER NOT NULL, room TEXT NOT NULL, thread TEXT,
    opening TEXT, is_legacy INTEGER NOT NULL,
    stamp TEXT NOT NULL, conversation TEXT NOT NULL, message_count INTEGER NOT NULL,
    last_position INTEGER NOT NULL,
    UNIQUE (is_archive, name)
);
CREATE INDEX sources_by_room ON sources (room, thread);
CREATE TABLE mentions (
    name TEXT NOT NULL, source INTEGER NOT NULL, PRIMARY KEY (name, source)
) WITHOUT ROWID;
CREATE INDEX mentions_by_source ON mentions (source);
CREATE TABLE passages (
    key INTEGER PRIMARY KEY, id TEXT NOT NULL, text TEXT NOT NULL, speaker TEXT NOT NULL,
    at REAL NOT NULL, earliest REAL NOT NULL, latest REAL NOT NULL, sender TEXT, event TEXT,
    is_bot INTEGER NOT NULL, position INTEGER NOT NULL,
    part INTEGER NOT NULL, part_count INTEGER NOT NULL, terms TEXT NOT NULL
);
CREATE INDEX passages_without_terms ON passages (key) WHERE terms = '';
CREATE VIRTUAL TABLE words USING fts5(
    terms, content='', tokenize='ascii', detail=none, columnsize=0
);
CREATE TABLE vocabulary (term TEXT PRIMARY KEY, count INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE vectors (key INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE unembedded (key INTEGER PRIMARY KEY)
"""
_SOURCE_COLUMNS = "name, is_archive, room, thread, opening, is_legacy"
_IN_LIST = "IN (SELECT value FROM json_each(?))"
_WITHOUT_TERMS = "passages INDEXED BY passages_without_terms WHERE terms = ''"
_GROUP_MARK = "¶"
_BUSY_TIMEOUT_S = 20
_MOST_GROUP_TERMS = 24
_MERGE_PAGES = 200


class _Row(NamedTuple):
    """A row of `passages`, without its key and terms."""

    id: str
    text: str
    speaker: str
    at: float
    earliest: float
    latest: float
    sender: str | None
    event: str | None
    is_bot: bool
    position: int
    part: int
    part_count: int


@dataclass(frozen=True, slots=True)
class Filter:
    """A `Scope`, in the form in which the index applies it."""

    condition: str
    """SQL that is true of the allowed keys, which it calls `found.rowid`."""
    groups: Sequence[int]
    passage_count: int
    """At most this many passages are allowed."""
    group_terms: str = ""
    """An FTS5 expression that matches the groups. Empty if testing every key is faster."""


class IndexFile:
    """One connection, for one thread. Make changes inside `transaction`."""

    def __init__(self, path: Path) -> None:
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        self._db = sqlite3.connect(path, timeout=_BUSY_TIMEOUT_S, isolation_level=None)
        self._term_changes = Counter[str]()
        self.new_vectors: list[int] = []
        """The keys of newly stored vectors that the vector search has not loaded yet."""
        try:
            self._db.execute("PRAGMA secure_delete = ON")
            self._db.execute("PRAGMA synchronous = NORMAL")
            self._db.execute("PRAGMA temp_store = MEMORY")
            self._create_schema()
        except sqlite3.Error:
            self._db.close()
            raise

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        self._term_changes.clear()
        with self._db:
            yield
            self._update_vocabulary()

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Lock the file once for several reads, which is faster than once for each."""
        self._db.execute("BEGIN")
        with self._db:
            yield

    def outside_version(self) -> int:
        """Return a number that changes whenever another process has changed the file."""
        return int(self._value("PRAGMA data_version"))

    def check(self) -> None:
        """Read the whole file. Raises sqlite3.DatabaseError if it is damaged."""
        if self._value("PRAGMA quick_check(1)") != "ok":
            raise sqlite3.DatabaseError("a page is damaged")
        self._db.execute("INSERT INTO words (words) VALUES ('integrity-check')")

    def setting(self, name: str) -> Any:
        return self._value("SELECT value FROM settings WHERE name = ?", name)

    def set_setting(self, name: str, value: object) -> None:
        self._db.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", (name, value))

    # Sources

    def stamps(self, *, archives: bool, names: Collection[str] | None = None) -> dict[str, str]:
        sql = "SELECT name, stamp FROM sources WHERE is_archive = ?"
        if names is None:
            return dict(self._db.execute(sql, (archives,)))
        return dict(self._db.execute(f"{sql} AND name {_IN_LIST}", (archives, _json(names))))

    def session_progress(self, key: str) -> Progress:
        row = self._db.execute(
            "SELECT stamp, conversation, message_count, last_position FROM sources"
            " WHERE is_archive = 0 AND name = ?",
            (key,),
        ).fetchone()
        return Progress(*row) if row else Progress()

    def sources_mentioning(self, names: Collection[str]) -> list[Source]:
        sql = f"id IN (SELECT source FROM mentions WHERE name {_IN_LIST})"
        return list(self._sources(sql, _json(names)).values())

    def sources_in(self, room: RoomId) -> list[Source]:
        return list(self._sources("room = ?", room).values())

    def all_sources(self) -> list[Source]:
        return list(self._sources("1").values())

    def sources_without_terms(self) -> list[Source]:
        """Return the sources that still need `add_terms`."""
        sql = f"id IN (SELECT key >> {SOURCE_SHIFT} FROM {_WITHOUT_TERMS})"
        return list(self._sources(sql).values())

    def rooms(self) -> set[RoomId]:
        return {room for (room,) in self._db.execute("SELECT room FROM groups WHERE passage_count")}

    def legacy_rooms(self) -> set[RoomId]:
        """Return the rooms that have legacy archives, and `NO_ROOM` if an archive has no room."""
        sql = "SELECT room FROM groups WHERE passage_count AND (is_legacy OR room = ?)"
        return {room for (room,) in self._db.execute(sql, (NO_ROOM,))}

    def passage_count(self) -> int:
        return int(self._value("SELECT TOTAL(passage_count) FROM groups"))

    def mark_stale(self, sources: Iterable[Source]) -> None:
        sql = "UPDATE sources SET stamp = '' WHERE is_archive = ? AND name = ?"
        self._db.executemany(sql, [(source.is_archive, source.name) for source in sources])

    def store(self, content: SourceContent) -> None:
        """Make the index hold this content. Unchanged passages keep their keys and vectors."""
        source, sql = content.source, self._db.execute
        group = self._group_of(source)
        known = sql(
            "SELECT id, group_id, conversation FROM sources WHERE is_archive = ? AND name = ?",
            (source.is_archive, source.name),
        ).fetchone()
        if known and known[1] != group:
            self._delete(self._keys_of(known[0]))
        row = (known and known[0], group, *astuple(source), *astuple(content.progress))
        number = sql(f"INSERT OR REPLACE INTO sources VALUES ({placeholders(row)})", row).lastrowid
        assert number
        if content.from_position is None:
            sql("DELETE FROM mentions WHERE source = ?", (number,))
        mentions = [(name, number) for name in content.mentions]
        self._db.executemany("INSERT OR IGNORE INTO mentions VALUES (?, ?)", mentions)
        # Messages that `!clear` removed from a session live on in an archive, so their terms need
        # not be purged from the word index.
        was_cleared = bool(known) and known[2] != content.progress.conversation
        first_key = number << SOURCE_SHIFT | group << PLACE_BITS
        self._replace_passages(first_key, content, needs_purge=not was_cleared)

    def add_terms(self, source: Source) -> bool:
        """Index the next few passages that were stored without terms. Return whether any were."""
        sql = "SELECT id FROM sources WHERE is_archive = ? AND name = ?"
        first_key = (self._value(sql, source.is_archive, source.name) or 0) << SOURCE_SHIFT
        sql = f"SELECT * FROM {_WITHOUT_TERMS} AND key >= ? AND key < ? ORDER BY key"
        rows, chars = {}, 0
        with closing(self._db.execute(sql, (first_key, first_key + 2**SOURCE_SHIFT))) as waiting:
            for key, *columns, _ in waiting:
                rows[key] = _Row(*columns)
                if (chars := chars + len(rows[key].text)) >= CHARS_IN_A_STEP:
                    break
        indexed = [(found, key) for key, found in self._index_terms(rows).items()]
        self._db.executemany("UPDATE passages SET terms = ? WHERE key = ?", indexed)
        return bool(rows)

    def remove(self, name: str, *, is_archive: bool) -> None:
        sql = "DELETE FROM sources WHERE is_archive = ? AND name = ? RETURNING id"
        for (number,) in self._db.execute(sql, (is_archive, name)).fetchall():
            self._delete(self._keys_of(number))
            self._db.execute("DELETE FROM mentions WHERE source = ?", (number,))

    def remove_room(self, room: RoomId) -> None:
        for source in self.sources_in(room):
            self.remove(source.name, is_archive=source.is_archive)
        self._db.execute("DELETE FROM groups WHERE room = ?", (room,))

    def remove_messages(self, names: Collection[str]) -> None:
        """Delete the messages that have one of these ids or senders."""
        found = self._db.execute(
            "SELECT DISTINCT key FROM mentions CROSS JOIN passages"
            f" ON key >= source << {SOURCE_SHIFT} AND key < (source + 1) << {SOURCE_SHIFT}"
            f" WHERE name {_IN_LIST} AND name IN (id, event, sender)",
            (_json(names),),
        )
        self._delete([key for (key,) in found])

    def request_purge(self) -> None:
        self.set_setting("needs_purge", True)

    def needs_purge(self) -> bool:
        return bool(self.setting("needs_purge"))

    def purge(self) -> None:
        """Do one step of dropping deleted terms from the word index, by merging its segments."""
        before = self._db.total_changes
        self._db.execute("INSERT INTO words (words, rank) VALUES ('merge', ?)", (-_MERGE_PAGES,))
        # FTS5 documents that a merge which found no work makes fewer than two changes.
        if self._db.total_changes - before < 2:
            self._db.execute("INSERT INTO words (words) VALUES ('optimize')")
            self.set_setting("needs_purge", False)

    # Searching

    def filter(self, scope: Scope | None) -> Filter:
        """Turn a scope into a filter. If `scope` is None, the filter allows every passage."""
        total = self.passage_count()
        if scope is None:
            return Filter("1", [row[0] for row in self._db.execute("SELECT id FROM groups")], total)
        conditions: dict[int, str] = {}
        count = 0
        for group, room, is_legacy, size, earliest in self._db.execute(
            f"SELECT * FROM groups WHERE passage_count AND room {_IN_LIST}",
            (_json({*scope.periods, *scope.legacy_rooms, NO_ROOM}),),
        ).fetchall():
            if condition := self._group_condition(scope, room, is_legacy, earliest):
                conditions[group] = condition
                count += size
        group_of_key = f"(found.rowid >> {PLACE_BITS} & {GROUP_MASK})"
        whole = [group for group, condition in conditions.items() if condition == "1"]
        sql = f"{group_of_key} IN ({_numbers(whole)})"
        if cases := [f"WHEN {g} THEN {each}" for g, each in conditions.items() if each != "1"]:
            sql = f"({sql} OR CASE {group_of_key} {' '.join(cases)} END)"
        is_narrow = count < total / 4 and len(conditions) <= _MOST_GROUP_TERMS
        group_terms = _any_of(f"{_GROUP_MARK}{group}" for group in conditions) if is_narrow else ""
        return Filter(sql, list(conditions), count, group_terms)

    def without(self, allowed: Filter, ids: Collection[str]) -> Filter:
        """Narrow a filter, so that it leaves out these messages in every source."""
        if not ids:
            return allowed
        sources = self._db.execute(
            f"SELECT DISTINCT source FROM mentions WHERE name {_IN_LIST}", (_json(ids),)
        ).fetchall()
        # These messages are among the newest in their sources, so only the end of each source is
        # read.
        sql = "SELECT key, id FROM passages WHERE key >= ? AND key < ? ORDER BY key DESC LIMIT ?"
        keys = [
            key
            for (source,) in sources
            for key, message in self._db.execute(
                sql, (source << SOURCE_SHIFT, (source + 1) << SOURCE_SHIFT, 3 * len(ids) + 100)
            )
            if message in ids
        ]
        condition = f"{allowed.condition} AND +found.rowid NOT IN ({_numbers(keys)})"
        return replace(allowed, condition=condition) if keys else allowed

    def matches(self, allowed: Filter, term_sets: Sequence[Sequence[str]], limit: int) -> list[int]:
        """Return the highest allowed keys of the passages that hold a term from each set."""
        expression = " AND ".join(filter(None, [*map(_any_of, term_sets), allowed.group_terms]))
        keys: list[int] = json.loads(
            self._value(
                "SELECT json_group_array(rowid) FROM (SELECT rowid FROM words(?) AS found"
                f" WHERE {allowed.condition} ORDER BY rowid DESC LIMIT ?)",
                expression,
                limit,
            )
        )
        return keys

    def term_counts(self, wanted: Collection[str]) -> dict[str, int]:
        """Return how many passages of all rooms hold each term."""
        sql = f"SELECT term, count FROM vocabulary WHERE term {_IN_LIST}"
        return dict(self._db.execute(sql, (_json(wanted),)))

    def terms_starting(self, prefix: str, longest: int) -> dict[str, int]:
        sql = "SELECT * FROM vocabulary WHERE term >= ? AND term < ? AND length(term) <= ?"
        return dict(self._db.execute(f"{sql} LIMIT 200", (prefix, f"{prefix}\U0010ffff", longest)))

    def allowed_keys(self, allowed: Filter, keys: Collection[int]) -> set[int]:
        sql = "SELECT rowid FROM (SELECT value AS rowid FROM json_each(?)) AS found"
        return {
            key for (key,) in self._db.execute(f"{sql} WHERE {allowed.condition}", [_json(keys)])
        }

    def passages(self, allowed: Filter, keys: Collection[int], mark: str = "") -> list[Passage]:
        """Return the allowed passages that have these keys, and whose terms contain `mark`."""
        sql = f"SELECT * FROM passages AS found WHERE key {_IN_LIST} AND {allowed.condition}"
        rows = self._db.execute(f"{sql} AND instr(terms, ?)", (_json(keys), mark)).fetchall()
        return self._passages(rows) if rows else []

    def whole_text(self, passage: Passage) -> str:
        """Return the text of the message of which this passage is a part."""
        first = passage.key >> PLACE_BITS << PLACE_BITS
        sql = "SELECT text FROM passages WHERE key BETWEEN ? AND ? AND id = ? ORDER BY part"
        bounds = (first, first + 2**PLACE_BITS - 1, passage.message.id)
        return "".join(text for (text,) in self._db.execute(sql, bounds))

    def passages_of(self, allowed: Filter, ids: Collection[str]) -> list[Passage]:
        """Return the first passage of each message that has one of these ids."""
        rows = self._db.execute(
            "SELECT found.* FROM mentions CROSS JOIN passages AS found"
            f" ON key >= source << {SOURCE_SHIFT} AND key < (source + 1) << {SOURCE_SHIFT}"
            f" WHERE name {_IN_LIST} AND id = name AND part = 0 AND {allowed.condition}",
            (_json(ids),),
        )
        return self._passages(rows.fetchall())

    # Vectors

    def unembedded(self, allowed: Filter, after: int, limit: int) -> list[Passage]:
        sql = f"SELECT key FROM unembedded AS found WHERE key > ? AND {allowed.condition}"
        keys = self._db.execute(f"{sql} ORDER BY key LIMIT ?", (after, limit))
        return self.passages(allowed, [key for (key,) in keys])

    def count_unembedded(self, allowed: Filter) -> int:
        sql = f"SELECT COUNT(*) FROM unembedded AS found WHERE {allowed.condition}"
        return int(self._value(sql))

    def set_vector(self, passage: Passage, data: bytes) -> None:
        """Store a vector, unless the passage has changed or gone since it was read."""
        sql = "SELECT 1 FROM passages WHERE key = ? AND text = ?"
        if self._value(sql, passage.key, passage.message.text):
            self._put_vector(passage.key, data)

    def drop_vectors(self) -> None:
        self._db.execute("DELETE FROM vectors")
        self._db.execute("INSERT OR IGNORE INTO unembedded SELECT key FROM passages")

    def vectors(self, keys: Collection[int]) -> dict[int, bytes]:
        return dict(self._db.execute(f"SELECT * FROM vectors WHERE key {_IN_LIST}", [_json(keys)]))

    def vectors_after(self, key: int, limit: int) -> dict[int, bytes]:
        sql = "SELECT * FROM vectors WHERE key > ? ORDER BY key LIMIT ?"
        return dict(self._db.execute(sql, (key, limit)))

    # Internals

    def _value(self, sql: str, *params: object) -> Any:
        rows = self._db.execute(sql, params).fetchall()
        return rows[0][0] if rows else None

    def _create_schema(self) -> None:
        if self._value("PRAGMA user_version") == _VERSION:
            return
        with self.transaction():
            version = self._value("PRAGMA user_version")
            if version not in (0, _VERSION):
                raise sqlite3.DatabaseError("another version of cornbot wrote it")
            if not version:
                for statement in _SCHEMA.split(";"):
                    self._db.execute(statement)
                self._db.execute(f"PRAGMA user_version = {_VERSION}")

    def _sources(self, where: str, *params: object) -> dict[int, Source]:
        rows = self._db.execute(f"SELECT id, {_SOURCE_COLUMNS} FROM sources WHERE {where}", params)
        return {number: Source(*columns) for number, *columns in rows}

    def _passages(self, rows: Sequence[tuple[Any, ...]]) -> list[Passage]:
        sources = self._sources(f"id {_IN_LIST}", _json({row[0] >> SOURCE_SHIFT for row in rows}))
        # `Message` has its fields in the order of the columns.
        return [
            Passage(row[0], Message(*row[1:11]), sources[row[0] >> SOURCE_SHIFT], *row[11:])
            for row in rows
        ]

    def _group_of(self, source: Source) -> int:
        key = (source.room, source.is_legacy)
        self._db.execute("INSERT OR IGNORE INTO groups (room, is_legacy) VALUES (?, ?)", key)
        return int(self._value("SELECT id FROM groups WHERE room = ? AND is_legacy = ?", *key))

    def _group_condition(self, scope: Scope, room: RoomId, is_legacy: bool, earliest: float) -> str:
        """Return SQL for a group's allowed keys: "1" for all of them, and "" for none."""

        def among(column: str, values: Collection[str]) -> str:
            numbers = self._sources(f"room = ? AND {column} {_IN_LIST}", room, _json(values))
            return f"found.rowid >> {SOURCE_SHIFT} IN ({_numbers(numbers)})"

        if room == NO_ROOM:
            return among("name", scope.unfiled_paths) if scope.unfiled_paths else ""
        periods = ALWAYS if is_legacy and room in scope.legacy_rooms else scope.periods.get(room)
        if not periods:
            return ""
        parts = []
        if room in scope.only_threads:
            parts.append(among("thread", scope.only_threads[room]))
        if room in scope.hidden_threads:
            parts.append(f"NOT {among('thread', scope.hidden_threads[room])}")
        if periods[-1].began > earliest or periods[-1].ended != ALWAYS[0].ended:
            spans = " OR ".join(
                f"earliest >= {max(began, -1e18)!r} AND latest < {min(ended, 1e18)!r}"
                for began, ended in periods[-100:]
            )
            parts.append(f"(SELECT {spans} FROM passages AS p WHERE p.key = found.rowid)")
        return " AND ".join(parts) or "1"

    def _keys_of(self, source: int) -> list[int]:
        bounds = (source << SOURCE_SHIFT, (source + 1) << SOURCE_SHIFT)
        sql = "SELECT key FROM passages WHERE key >= ? AND key < ?"
        return [key for (key,) in self._db.execute(sql, bounds)]

    def _replace_passages(self, first_key: int, content: SourceContent, needs_purge: bool) -> None:
        end_key, previous = first_key + 2**PLACE_BITS, first_key - 1
        old: dict[int, _Row] = {}
        sql = "SELECT * FROM passages WHERE key >= ? AND key < ? ORDER BY key DESC"
        for key, *columns, _ in self._db.execute(sql, (first_key, end_key)):
            row = _Row(*columns)
            if content.from_position is not None and row.position < content.from_position:
                previous = key
                break
            old[key] = row
        old_keys = {(row.id, row.part): key for key, row in old.items()}
        new: dict[int, _Row] = {}
        for row in _rows(content.messages):
            previous = max(previous + 1, old_keys.get((row.id, row.part), 0))
            if previous < end_key:
                new[previous] = row

        # An answer gets its event id only after it is posted. Its terms do not change, so only that
        # column is updated.
        for key, row in new.items():
            if key in old and old[key].event != row.event:
                self._db.execute("UPDATE passages SET event = ? WHERE key = ?", (row.event, key))
                old[key] = old[key]._replace(event=row.event)
        outdated = [key for key, row in old.items() if new.get(key) != row]
        added = {key: row for key, row in new.items() if old.get(key) != row}
        vectors = {old[key][1:3]: data for key, data in self.vectors(outdated).items()}
        lost_text = {old[key].text for key in outdated} - {row.text for row in added.values()}
        self._delete(outdated, needs_purge=needs_purge and bool(lost_text))
        self._insert(added)
        for key, row in added.items():
            if data := vectors.get((row.text, row.speaker)):
                self._put_vector(key, data)

    def _insert(self, rows: dict[int, _Row]) -> None:
        if not rows:
            return
        group = next(iter(rows)) >> PLACE_BITS & GROUP_MASK
        is_long = sum(len(row.text) for row in rows.values()) > 2 * CHARS_IN_A_STEP
        indexed = {} if is_long else self._index_terms(rows)
        many = self._db.executemany
        many(
            f"INSERT INTO passages VALUES (?, {placeholders(_Row._fields)}, ?)",
            ((key, *row, indexed.get(key, "")) for key, row in rows.items()),
        )
        many("INSERT INTO unembedded VALUES (?)", ((key,) for key in rows))
        self._db.execute(
            "UPDATE groups SET passage_count = passage_count + ?, earliest = min(earliest, ?)"
            " WHERE id = ?",
            (len(rows), min(row.earliest for row in rows.values()), group),
        )

    def _index_terms(self, rows: dict[int, _Row]) -> dict[int, str]:
        """Put the rows into the word index, and return the terms of each."""
        indexed: dict[int, str] = {}
        for key, row in rows.items():
            found = [
                *dict.fromkeys(tokenizer.text_terms(row.text)),
                *dict.fromkeys(() if row.is_bot else tokenizer.speaker_terms(row.speaker)),
                *tokenizer.date_terms(row.at),
                f"{_GROUP_MARK}{key >> PLACE_BITS & GROUP_MASK}",
            ]
            if not row.is_bot and tokenizer.may_correct(row.text):
                found.append(tokenizer.CORRECTION)
            self._term_changes.update(found)
            indexed[key] = " ".join(found)
        self._db.executemany("INSERT INTO words (rowid, terms) VALUES (?, ?)", indexed.items())
        return indexed

    def _delete(self, keys: Collection[int], *, needs_purge: bool = True) -> None:
        if not keys:
            return
        listed, many = (_json(keys),), self._db.executemany
        sql = f"DELETE FROM passages WHERE key {_IN_LIST} RETURNING key, terms"
        deleted = sorted(self._db.execute(sql, listed))
        in_words = [(key, indexed) for key, indexed in deleted if indexed]
        many("INSERT INTO words (words, rowid, terms) VALUES ('delete', ?, ?)", in_words)
        for _, indexed in in_words:
            self._term_changes.subtract(indexed.split(" "))
        for table in ("vectors", "unembedded"):
            self._db.execute(f"DELETE FROM {table} WHERE key {_IN_LIST}", listed)
        groups = Counter(key >> PLACE_BITS & GROUP_MASK for key, _ in deleted)
        sql = "UPDATE groups SET passage_count = passage_count - ? WHERE id = ?"
        many(sql, [(count, group) for group, count in groups.items()])
        if needs_purge:
            self.request_purge()

    def _put_vector(self, key: int, data: bytes) -> None:
        self._db.execute("INSERT OR REPLACE INTO vectors VALUES (?, ?)", (key, data))
        self._db.execute("DELETE FROM unembedded WHERE key = ?", (key,))
        self.new_vectors.append(key)

    def _update_vocabulary(self) -> None:
        changes = sorted(item for item in self._term_changes.items() if item[1])
        self._term_changes.clear()
        if changes:
            self._db.executemany(
                "INSERT INTO vocabulary VALUES (?, ?)"
                " ON CONFLICT (term) DO UPDATE SET count = count + excluded.count",
                changes,
            )
            fewer = [(term,) for term, change in changes if change < 0]
            self._db.executemany("DELETE FROM vocabulary WHERE term = ? AND count <= 0", fewer)


def _rows(messages: Iterable[Message]) -> Iterator[_Row]:
    for m in messages:
        # A lone surrogate cannot be stored.
        parts = list(tokenizer.split_passages(m.text.encode(errors="replace").decode()))
        about = (m.speaker, m.at, m.earliest, m.latest, m.sender, m.event, m.is_bot, m.position)
        for part, text in enumerate(parts):
            yield _Row(m.id, text, *about, part, len(parts))


def _any_of(wanted: Iterable[str]) -> str:
    # In quotes, an operator such as NOT is a term like any other.
    quoted = " OR ".join('"{}"'.format(term.replace('"', '""')) for term in wanted)
    return f"({quoted})" if quoted else ""


def _json(values: Iterable[object]) -> str:
    return json.dumps(list(values))


def _numbers(values: Iterable[int]) -> str:
    return ", ".join(map(str, values))
