"""Decide whether a turn has read text that nobody in the conversation wrote.

A web page or a file can tell the model to save a note, and that note would then be in every later
prompt. So whatever is not known to be harmless counts as outside text. That includes earlier turns,
since the model still reads them.
"""

import re
from collections.abc import Iterable

from cornbot.chat import attachment_label_parsing
from cornbot.core import run_event_types
from cornbot.core.ids import MessageId, SessionKey
from cornbot.core.model_output_envelope import Record
from cornbot.core.session_types import Entry, Session
from cornbot.db import sessions, transcript
from cornbot.db.interface import Tx
from cornbot.features.notes import queries

# The results of these tools hold only cornbot's own words.
_HARMLESS_TOOLS = ("remember", "current_time", "set_time_zone", "set_reminder", "cancel_reminder")
_MAX_CHECKED_CHARS = 50_000
# A link may have been read without any tool call.
_LINK_OR_QUOTATION = re.compile(r"https?://|\bwww\.|^ {0,3}>", re.IGNORECASE | re.MULTILINE)


def has_outside_text(session: Session, entries: Iterable[Entry], records: Iterable[Record]) -> bool:
    """Whether the conversation, or the answer so far, may contain outside text.

    `entries` are the history and the question. `records` are those of the answer so far.
    """
    # There is no record of where the text of an archive's excerpt or of a summary came from.
    if session.archive_excerpt or session.summary:
        return True
    return any(map(_entry_has_outside_text, entries)) or any(map(_is_outside, records))


def recalled_outside_text(tx: Tx, key: SessionKey, answer: MessageId) -> bool:
    """Whether any old message that memory gave to an answer may be, or repeat, outside text."""
    checked: set[SessionKey] = set()
    for event in queries.recalled_events(tx, key, answer):
        copies = transcript.copies_of(tx, event) if event else []
        if not copies:
            return True  # archived or imported, so its origin can no longer be checked
        for source, entry in copies:
            if _entry_has_outside_text(entry):
                return True
            # An answer may repeat anything that its conversation held.
            if entry.role == "assistant" and source not in checked:
                checked.add(source)
                entries, complete = transcript.tail(tx, source, _MAX_CHECKED_CHARS, None)
                session = sessions.find(tx, source)
                if not (complete and session) or has_outside_text(session, entries, ()):
                    return True
    return False


def _entry_has_outside_text(entry: Entry) -> bool:
    if entry.role == "assistant":
        return any(map(_is_outside, entry.records))
    patterns = (attachment_label_parsing.READ, attachment_label_parsing.UNREAD, _LINK_OR_QUOTATION)
    return bool(entry.quote or entry.images or any(each.search(entry.text) for each in patterns))


def _is_outside(record: Record) -> bool:
    if record.event_type == run_event_types.TOOL_RESULT:
        return record.payload.get("name") not in _HARMLESS_TOOLS
    # Any other type is from an executor with tools of its own, which cornbot cannot see.
    return record.event_type not in (run_event_types.MODEL_STEP, run_event_types.NOTICE)
