"""Read the messages of a live session or an archive for the index.

Messages that must not be remembered, such as erased ones and those of people who opted out, are
left out.
"""

import hashlib
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from cornbot.chat.attachment_label_parsing import corrected
from cornbot.core.ids import EventId, RoomId, UserId, localpart_of
from cornbot.core.iso_times import parse_time
from cornbot.core.session_types import Entry
from cornbot.db import erased_events
from cornbot.db.interface import Tx
from cornbot.features.archive import archive_format
from cornbot.features.archive.archive_format import BOT_NAME, Block, BlockKind
from cornbot.features.archive.vault import Unreadable, Vault, VaultUnavailable
from cornbot.features.memory import edit_queries, exclusions, membership_history, transcript_queries
from cornbot.features.memory.index_types import NO_ROOM, Message, Progress, Source, SourceContent
from cornbot.features.memory.transcript_queries import SessionState
from cornbot.matrix.room_state_view import Room

log = logging.getLogger(__name__)

# When a session has only gained messages, this many of its last indexed messages are read again. A
# new answer can change them, and they show whose question it answers.
_READ_AGAIN = 100
_FIRST, _LAST = -(2**62), 2**62
_LATEST_TIME = 32_503_680_000
_DAY = re.compile(r"\d{4}-\d\d-\d\d")


@dataclass(frozen=True, slots=True)
class ArchiveFile:
    """An archive as it was read from the vault, before anything is left out."""

    source: Source
    stamp: str
    messages: Sequence[Message]


def read_session(tx: Tx, session: SessionState, indexed: Progress) -> SourceContent:
    """Read a session. If it has only grown since `indexed`, only its end is read."""
    key, room = session.key, session.room_id
    has_only_grown = (
        indexed.stamp
        and indexed.conversation == session.conversation_id
        and indexed.message_count > 2 * _READ_AGAIN
        and indexed.message_count
        == transcript_queries.count_messages(tx, key, indexed.last_position)
    )
    start = indexed.last_position - 2 * _READ_AGAIN if has_only_grown else _FIRST
    entries = transcript_queries.entries_from(tx, key, start)
    last = (entries[-1].position or 0) if entries else 0
    count = transcript_queries.count_messages(tx, key, _LAST) if has_only_grown else len(entries)
    messages = [_from_entry(entry) for entry in entries if entry.id != session.unfinished_answer]
    kept = _remembered(tx, room, messages, erased=set())
    from_position = start + _READ_AGAIN if has_only_grown else None
    return SourceContent(
        Source(key, False, room, session.thread_root),
        Progress(session.stamp, session.conversation_id, count, last),
        [m for m in kept if from_position is None or m.position >= from_position],
        _mentions(messages),
        from_position,
    )


def read_archive(vault: Vault, path: str, stamp: str) -> ArchiveFile:
    """Read an archive and split it into messages. An unreadable one has none. This blocks."""
    try:
        archive = vault.read(path)
    except Unreadable as error:
        log.warning("An archive is left out of memory: %s", error)
        # An empty stamp makes the indexer try again, which helps only after a disk error.
        retry = isinstance(error, VaultUnavailable)
        return ArchiveFile(Source(path, True, NO_ROOM), "" if retry else stamp, ())
    fields = archive.fields
    blocks = archive_format.parse(archive.text)
    imported = parse_time(fields.get("imported"))
    dated = _DAY.search(f"{fields.get('date')} {path}")
    started = parse_time(fields.get("started")) or parse_time(dated and dated[0]) or 0
    source = Source(
        path,
        True,
        archive.room or NO_ROOM,
        EventId(fields["thread"]) if fields.get("thread") else None,
        EventId(fields["opening"]) if fields.get("opening") else None,
        is_legacy=imported is None and all(block.is_legacy for block in blocks if block.ids),
    )
    messages = [
        _from_block(block, position, path, started, imported)
        for position, block in enumerate(blocks)
        if block.kind is not BlockKind.QUOTE
    ]
    return ArchiveFile(source, stamp, messages)


def archive_content(tx: Tx, file: ArchiveFile) -> SourceContent:
    """Leave out what must not be remembered, and apply the edits that the file lacks."""
    room, messages = file.source.room, file.messages
    erased = set[str](erased_events.filter_erased(tx, _ids(messages)))
    kept = _remembered(tx, room, with_edits(tx, room, messages), erased)
    return SourceContent(file.source, Progress(file.stamp), kept, _mentions(messages))


def with_edits(tx: Tx, room: RoomId, messages: Sequence[Message]) -> list[Message]:
    edits = edit_queries.edits_of(tx, room, [message.id for message in messages])
    texts = {(str(edit.target), edit.sender): edit.text for edit in edits}
    return [
        replace(message, text=corrected(message.text, text))
        if message.sender and (text := texts.get((message.id, message.sender)))
        else message
        for message in messages
    ]


def opted_out_among(tx: Tx, room: RoomId, messages: Sequence[Message]) -> set[str]:
    """Return the ids of the messages whose senders have opted out of memory."""
    if not (users := exclusions.opted_out(tx)):
        return set()
    names = set()
    if any(message.speaker and not message.sender and not message.is_bot for message in messages):
        names = {Room(tx, room).display_name(user) for user in users}
    return {
        message.id
        for message in messages
        if (message.sender in users if message.sender else message.speaker in names)
    }


def _remembered(
    tx: Tx, room: RoomId, messages: Sequence[Message], erased: set[str]
) -> list[Message]:
    ids = list(_ids(messages))
    left_out = erased | exclusions.excluded_among(tx, ids) | opted_out_among(tx, room, messages)
    sent_at = membership_history.send_times(tx, ids)
    changed_at = membership_history.change_times(tx, ids)
    unnamed = {m.sender for m in messages if m.sender and m.speaker in ("", m.sender)}
    names = {user: _name_of(tx, room, user) for user in unnamed}
    kept, question_left_out = [], False
    for previous, message in zip([None, *messages], messages, strict=False):
        if previous and previous.is_bot and not message.is_bot:
            question_left_out = False
        if message.id in left_out or message.event in left_out:
            question_left_out |= not message.is_bot
            continue
        # An answer tends to repeat its question, so it is left out if the question was.
        if (message.is_bot and question_left_out) or not message.text.strip():
            continue
        if message.sender in names and message.speaker in ("", message.sender):
            message = replace(message, speaker=names[message.sender])
        if (time := sent_at.get(message.id)) and message.earliest == message.at:
            message = replace(message, at=time, earliest=time, latest=time)
        if (time := changed_at.get(message.id)) and time > message.latest:
            message = replace(message, latest=time)
        kept.append(message)
    return kept


def _name_of(tx: Tx, room: RoomId, user: UserId) -> str:
    return Room(tx, room).display_name(user) if room != NO_ROOM else localpart_of(user)


def _from_entry(entry: Entry) -> Message:
    is_bot, at = entry.role == "assistant", _valid_time(entry.created_at or 0)
    speaker = BOT_NAME if is_bot else entry.sender_name or ""
    sender, position = None if is_bot else entry.sender, entry.position or 0
    return Message(
        entry.id, entry.text, speaker, at, at, at, sender, entry.event_id, is_bot, position
    )


def _from_block(
    block: Block, position: int, path: str, started: float, imported: float | None
) -> Message:
    at = _valid_time(block.at or started)
    earliest = at if imported is None else imported
    latest = earliest + 60 if block.is_legacy and imported is None else earliest
    digest = hashlib.sha256(f"{path} {block.text}".encode(errors="replace")).hexdigest()
    message_id = block.ids[0] if block.ids else f"note_{digest[:24]}"
    event = next((EventId(each) for each in block.ids if each.startswith("$")), None)
    is_bot = block.kind is BlockKind.ASSISTANT
    times = (at, earliest, latest)
    return Message(
        message_id, block.text, block.speaker, *times, block.sender, event, is_bot, position
    )


def _valid_time(at: float) -> float:
    return at if 0 < at < _LATEST_TIME else 0


def _ids(messages: Sequence[Message]) -> Iterator[str]:
    for message in messages:
        yield message.id
        if message.event and message.event != message.id:
            yield message.event


def _mentions(messages: Sequence[Message]) -> set[str]:
    return {*_ids(messages), *(m.sender or m.speaker for m in messages if not m.is_bot)}
