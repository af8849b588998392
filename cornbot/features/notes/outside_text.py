"""Decide whether a turn has read text that nobody in the conversation wrote.

A web page or a file can tell the model to save a note, and that note would then be in every later
prompt. So whatever is not known to be harmless counts as outside text. That includes earlier turns,
since the model still reads them.
"""

import re
from collections.abc import Iterable

from cornbot.chat import attachment_labels
from cornbot.core import event_types
from cornbot.core.envelope import Record
from cornbot.core.session import Entry, Session

# The results of these tools hold only cornbot's own words.
_HARMLESS_TOOLS = ("remember", "current_time", "set_time_zone", "set_reminder", "cancel_reminder")
# A link may have been read without any tool call.
_LINK_OR_QUOTATION = re.compile(r"https?://|\bwww\.|^ {0,3}>", re.IGNORECASE | re.MULTILINE)


def has_outside_text(session: Session, entries: Iterable[Entry], records: Iterable[Record]) -> bool:
    """`entries` are the history and the question. `records` are those of the answer so far."""
    # Nothing says what went into an excerpt of an archive, or into a summary.
    if session.framing or session.summary:
        return True
    return any(map(_entry_has_outside_text, entries)) or any(map(_is_outside, records))


def _entry_has_outside_text(entry: Entry) -> bool:
    if entry.role == "assistant":
        return any(map(_is_outside, entry.records))
    patterns = (attachment_labels.READ, attachment_labels.UNREAD, _LINK_OR_QUOTATION)
    return bool(entry.quote or entry.images or any(each.search(entry.text) for each in patterns))


def _is_outside(record: Record) -> bool:
    if record.event_type == event_types.TOOL_RESULT:
        return record.payload.get("name") not in _HARMLESS_TOOLS
    # Any other type is from an executor with tools of its own, which cornbot cannot see.
    return record.event_type not in (event_types.MODEL_STEP, event_types.NOTICE)
