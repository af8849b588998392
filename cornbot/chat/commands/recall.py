"""/recall."""

from cornbot.commands import Command, Invocation
from cornbot.core.errors import Refused
from cornbot.fold.recall import Recall
from cornbot.matrix.render import escape_markdown


def recall_command(recall: Recall) -> Command:
    async def run(call: Invocation) -> None:
        if not call.argument:
            raise Refused("Say what to look for, as in: /recall lisbon hotel")
        hits = await recall.search(call.room_id, call.argument)
        lines = (f"- [{hit.day}]({hit.link}): {escape_markdown(hit.snippet)}" for hit in hits)
        nothing = "No archive that everyone here may read holds all of those words."
        await call.finish("\n".join(lines) or nothing)

    return Command(("recall",), "Searches the archives that this room may read", run, "WORDS")
