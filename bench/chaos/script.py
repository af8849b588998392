"""What the people and the model say, worded so that every text shows where it belongs.

Each action has a name such as `3m7`, for the seventh in session 3. A text holds a label, which is
that name behind a letter for the kind of text: `s3m7` is what someone said, and `r3m7` the reply.
"""

import re
import zlib
from random import Random

SAID, FILE, REPLY, REMINDER, TOOL, WEBHOOK = KINDS = "sfrdtw"
LABEL = re.compile(r"\b[sfrdtw]\d+m\d+\b")
ASK, REMIND, WRITE = "What about", "Remind me of", "Write down"
QUESTION = re.compile(rf"({ASK}|{REMIND}|{WRITE}) s(\d+m\d+)\b")
ENDING = " The end."
# Each run of the tool adds one mark after this word, in a file of its own.
TALLY, MARK = "runs:", " x"


def question(name, probe, opening=ASK):
    """It shares a rare word with the message `probe`, so that memory will look for that one."""
    return f"{opening} s{name}, with {keyword(name)} or {keyword(probe)}?"


def aside(name):
    """Said to another person, and so not to be answered."""
    return f"Just between us, s{name} is {keyword(name)}."


def file_text(name):
    return f"This file is f{name}.\n"


def reminder(name):
    return f"Time for d{name}."


def webhook(name):
    return f"Build w{name} has ended."


def tally_file(name):
    return f"t{name}.txt"


def answer(names):
    """The sentences that answer these questions. One answer in ten is long enough to stream."""
    opening = "About " + " ".join(REPLY + name for name in names) + "."
    long = zlib.crc32(opening.encode()) % 10 == 0
    return [opening, *(f" This is point {n}." for n in range(16 if long else 1)), ENDING]


def keyword(name):
    """A made-up word that belongs to one message."""
    random = Random(name)
    return "".join(random.choice("bdfgklmnprtvz") + random.choice("aiou") for _ in range(5))


def labels_in(text):
    return LABEL.findall(text)


def names_in(text, kind):
    return [label[1:] for label in labels_in(text) if label[0] == kind]


def session_of(name):
    return int(name.partition("m")[0])
