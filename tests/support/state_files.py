"""Searching everything that a bot has written to its state folder."""

from contextlib import suppress


def files_holding(bot, words):
    found = []
    for path in bot.state.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):
            if path.is_file() and words.encode() in path.read_bytes():
                found.append(path)
    return found
