"""Parse the label that stands for an attachment in a message's stored text.

The text begins with the label, such as `[file: report.pdf]`, and the sender's caption follows. Once
the attachment has been read, a label in round brackets and the file's content replace it.
"""

import re

# Matches only while the attachment has not been read yet.
UNREAD = re.compile(r"\[(?:picture|file|audio|video): (.*?)\](?:\n|\Z)", re.DOTALL)
READ = re.compile(r"\((?:picture:|file:|voice message,) ")
CUT = "\n[The rest is cut off.]"
_BEFORE_CAPTION = re.compile(
    r"\(file: .*\n(`{3,})\n(?s:.*?)\n\1(?=\n|\Z)"
    rf"|\(voice message, .*(?:{re.escape(CUT)})?"
    r"|\((?:picture:|The attachment) .*"
)


def corrected(stored: str, edited: str) -> str:
    """Return a message's text after an edit, keeping the attachment content read earlier."""
    label, kept = UNREAD.match(edited), _BEFORE_CAPTION.match(stored)
    return f"{kept[0]}\n{edited[label.end() :]}".strip() if label and kept else edited


def typed_text(text: str) -> str:
    """Return what the sender typed: a message's text without an attachment's name and content."""
    if attachment := UNREAD.match(text) or _BEFORE_CAPTION.match(text):
        return text[attachment.end() :]
    # If the end of the attachment's content cannot be found, return nothing, so that the content is
    # never mistaken for the sender's own words.
    return "" if READ.match(text) else text
