"""What the people and the model say, worded so that every text shows where it belongs."""

import re
import zlib

TAG = re.compile(r"\bs(\d+)m(\d+)\b")


def question(session, number):
    return f"What about s{session}m{number}?"


def aside(session, number):
    """Said to another person just before that question, and so not to be answered."""
    return f"Just between us, in s{session}a{number}."


def tags_in(text):
    """Each (session, number) named in the text, in order."""
    return [(int(session), int(number)) for session, number in TAG.findall(text)]


def labels_in(text):
    """That of each question and each aside, in order."""
    return re.findall(r"\bs\d+[ma]\d+\b", text)


def sessions_in(text):
    return {int(session) for session in re.findall(r"\bs(\d+)[ma]\d+\b", text)}


def answer(tags):
    """The sentences that answer these questions. One answer in five is long enough to stream."""
    opening = "About " + " ".join(f"s{session}m{number}" for session, number in tags) + "."
    long = zlib.crc32(opening.encode()) % 5 == 0
    return [opening, *(f" This is point {n}." for n in range(16 if long else 1)), " The end."]
