"""/usage."""

from cornbot.commands import Command, Invocation
from cornbot.config.access import is_operator
from cornbot.core.ids import RoomId
from cornbot.db import usage
from cornbot.db.database import Tx
from cornbot.db.usage import UsageTotals
from cornbot.matrix.render import escape_markdown
from cornbot.matrix.rooms import Room

_DAYS = 30


async def _usage(call: Invocation) -> None:
    def report(tx: Tx) -> str:
        if not call.argument:
            return _own(tx, call)
        if call.argument.lower() != "all":
            return "Write `/usage` for your own tokens, or `/usage all` for everyone's."
        if not is_operator(call.settings.access, call.sender):
            return "Only an operator may see everyone's usage."
        if not Room(tx, call.room_id).holds_only(call.bot, call.sender):
            return "That names other people and rooms, so ask where we are alone."
        return _everyone(tx)

    await call.finish(report)


def _own(tx: Tx, call: Invocation) -> str:
    table = call.settings.rooms.get(call.room_id)
    room_budget = table.daily_tokens if table else None
    own_budget = call.settings.limits.daily_tokens_per_user
    lines = [
        _line("You today", usage.spent(tx, user=call.sender), own_budget),
        _line("This room today", usage.spent(tx, room=call.room_id), room_budget),
        *(
            _line(f"You on {model}, {_DAYS} days", spent)
            for model, spent in usage.largest(tx, "model", _DAYS, call.sender).items()
        ),
    ]
    return "\n".join(lines) + "\n\nA day ends at midnight UTC."


def _everyone(tx: Tx) -> str:
    def room_name(room: str) -> str:
        return Room(tx, RoomId(room)).name or room

    groups = {
        "user": list(usage.largest(tx, "user_id", _DAYS).items()),
        "room": [(room_name(room), s) for room, s in usage.largest(tx, "room_id", _DAYS).items()],
        "model": list(usage.largest(tx, "model", _DAYS).items()),
    }
    return "\n\n".join(
        f"**By {kind}, {_DAYS} days**\n\n"
        + "\n".join(_line(name or "HTTP API and upkeep", spent) for name, spent in rows)
        for kind, rows in groups.items()
    )


def _line(name: str, spent: UsageTotals, budget: int | None = None) -> str:
    of = f" of {budget:,}" if budget else ""
    return (
        f"- {escape_markdown(name)}: {spent.tokens:,}{of} tokens ({spent.prompt_tokens:,} in, "
        f"{spent.completion_tokens:,} out), {spent.turns:,} turn{'s' * (spent.turns != 1)}"
    )


COMMANDS = (Command(("usage",), "Shows the tokens used", _usage, usage="[all]", at_once=True),)
