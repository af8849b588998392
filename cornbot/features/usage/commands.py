"""The `!usage` command."""

from cornbot.command_types import Command, Invocation
from cornbot.config.access import is_operator
from cornbot.db import usage
from cornbot.db.interface import Tx
from cornbot.db.usage import UsageTotals
from cornbot.features.usage.report import Grouping, format_cost, format_dollars, report_rows
from cornbot.matrix.render import escape_markdown
from cornbot.matrix.room_state_view import Room
from cornbot.runtime.budgets import daily_tokens_of

_DAYS = 30
_MAX_ROWS = 20
_GROUPINGS: tuple[Grouping, ...] = ("user", "room", "model")


async def _usage(call: Invocation) -> None:
    def report(tx: Tx) -> str:
        if not call.argument:
            return _own_report(tx, call)
        if call.argument.lower() != "all":
            return "Write `!usage` for your own usage, or `!usage all` for everyone's."
        if not is_operator(call.settings.access, call.sender):
            return "Only an operator may see everyone's usage."
        if not Room(tx, call.room_id).holds_only(call.bot, call.sender):
            return "That names other people and rooms, so ask where we are alone."
        return _full_report(tx, call)

    await call.finish(report)


def _own_report(tx: Tx, call: Invocation) -> str:
    user, room, month = call.sender, call.room_id, usage.first_of_month(tx.now)
    user_table, room_table = call.settings.users.get(user), call.settings.rooms.get(room)
    lines = [
        _line("You today", usage.spent(tx, user=user), tokens=daily_tokens_of(call.settings, user)),
        _line(
            "You this month",
            usage.spent(tx, since=month, user=user),
            dollars=user_table.monthly_cost if user_table else None,
        ),
        _line(
            "This room today",
            usage.spent(tx, room=room),
            tokens=room_table.daily_tokens if room_table else None,
        ),
        _line(
            "This room this month",
            usage.spent(tx, since=month, room=room),
            dollars=room_table.monthly_cost if room_table else None,
        ),
        *(
            _line(f"You on {model}, {_DAYS} days", spent)
            for model, spent in usage.largest(tx, "model", _DAYS, user).items()
        ),
    ]
    return "\n".join(lines) + "\n\nA day ends at midnight UTC."


def _full_report(tx: Tx, call: Invocation) -> str:
    month = usage.spent(tx, since=usage.first_of_month(tx.now))
    sections = [_line("Everyone this month", month, dollars=call.settings.limits.monthly_cost)]
    for by in _GROUPINGS:
        if rows := report_rows(tx, call.bot, by, usage.first_of_days(tx.now, _DAYS), _MAX_ROWS):
            lines = "\n".join(_line(row.name, row.spent) for row in rows)
            sections.append(f"**By {by}, {_DAYS} days**\n\n{lines}")
    return "\n\n".join(sections)


def _line(
    name: str, spent: UsageTotals, *, tokens: int | None = None, dollars: float | None = None
) -> str:
    """Return one list item. `tokens` and `dollars` are the budgets to compare with."""
    of_tokens = f" of {tokens:,}" if tokens else ""
    of_dollars = f" of {format_dollars(dollars)}" if dollars else ""
    return (
        f"- {escape_markdown(name)}: {spent.tokens:,}{of_tokens} tokens "
        f"({spent.prompt_tokens:,} in, {spent.completion_tokens:,} out), "
        f"{spent.turns:,} turn{'s' * (spent.turns != 1)}, cost {format_cost(spent)}{of_dollars}"
    )


COMMANDS = (
    Command(("usage",), "Shows the tokens and money used", _usage, usage="[all]", at_once=True),
)
