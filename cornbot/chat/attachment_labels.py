"""The label with which the text of a message with an attachment begins. Its caption follows."""

import re

# Until the attachment has been read. Afterwards it never begins so.
UNREAD = re.compile(r"\[(?:picture|file|audio|video): (.*?)\](?:\n|\Z)", re.DOTALL)
READ = re.compile(r"\((?:picture:|file:|voice message,) ")
CUT = "\n[The rest is cut off.]"
_BEFORE_CAPTION = re.compile(
    r"\(file: .*\n(`{3,})\n(?s:.*?)\n\1(?=\n|\Z)"
    rf"|\(voice message, .*(?:{re.escape(CUT)})?"
    r"|\((?:picture:|The attachment) .*"
)


def corrected(stored: str, edited: str) -> str:
    """Return a message's text after an edit. A new caption keeps what was read of the file."""
    label, kept = UNREAD.match(edited), _BEFORE_CAPTION.match(stored)
    return f"{kept[0]}\n{edited[label.end() :]}".strip() if label and kept else edited


def typed_text(text: str) -> str:
    """Return what the sender typed: a message's text without an attachment's name and content."""
    if attachment := UNREAD.match(text) or _BEFORE_CAPTION.match(text):
        return text[attachment.end() :]
    # If the end of an attachment's text cannot be found, none of it may pass for a person's words.
    return "" if READ.match(text) else text
