"""Judges a run from what the people did, what the rooms show, and what the model was sent.

It shares no code with cornbot, and reads neither its database nor the marks on its events.
"""

from bench.chaos.checker import effects, histories, privacy, replies
from bench.chaos.checker.reading import Problem, Reading

KINDS = {
    "lost": "an addressed message has no answer",
    "doubled": "a message has more than one answer",
    "misplaced": "something is posted in another room or thread than it belongs in",
    "disordered": "an answer comes before that of an earlier question",
    "unfinished": "a reply is not the whole of what the model wrote",
    "misdrafted": "a reply showed text, before its last edit, that is no beginning of it",
    "stray": "a reply answers nothing that was asked, was deleted, or cannot be decrypted",
    "outdated": "the answer to a question that was then edited is still shown",
    "alarmed": "a notice is none of those that the actions call for",
    "command": "a `!clear` or `!undo` is not confirmed once, in its turn",
    "reminder": "a reminder is not posted exactly once",
    "webhook": "a webhook's text is not posted exactly once",
    "approval": "a tool call is not asked about exactly once",
    "tool": "an approved call did not run exactly once, or a denied one ran",
    "fold": "a fold did not make exactly one segment and one thread",
    "crossed": "a history holds text from another session",
    "garbled": "a history has a message or a file missing, repeated, out of order or cleared",
    "misquoted": "a history has an answer missing, repeated or not whole",
    "unseeded": "a folded thread is not given exactly its conversation",
    "leaked": "a request holds a message that its room may not see",
    "unerased": "a request holds words that were edited away, redacted, undone or forgotten",
    "unrecalled": "no request at all holds a message from another room",
    "stuck": "the people gave up waiting for the bot",
    "crashed": "the bot exited unasked, or badly after SIGTERM",
}


def check(evidence):
    reading = Reading(evidence)
    return [
        *replies.check(reading),
        *effects.check(reading),
        *histories.check(reading),
        *privacy.check(reading),
        *(Problem("stuck", what) for what in evidence.timeouts),
        *(Problem("crashed", log) for log in evidence.crashes),
    ]


def coverage(evidence):
    """Counts that show how much the checks had to work on."""
    reading = Reading(evidence)
    folded = {each.place.thread for each in evidence.sessions if each.folded_by}
    excused = {
        "Folded threads whose index could not be read": len(folded & {*evidence.failed_lookups})
    }
    return privacy.coverage(reading) | effects.coverage(reading) | excused
