"""Warn the operators when a monthly budget is nearly used, or cannot count a model's cost.

Each warning is given once a month. It goes to the log, and to every operator who has a room that
only they and the bot can read. If no operator has such a room, the warning is sent as soon as one
of them does.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from cornbot.config.access import is_operator
from cornbot.config.settings import Settings
from cornbot.core.ids import RoomId, UserId, new_id
from cornbot.core.session_types import session_key
from cornbot.db import rooms, sessions, usage
from cornbot.db.interface import Tx
from cornbot.features.usage import report, warning_queries
from cornbot.features.usage.report import describe_room, fallback_user_name, format_dollars
from cornbot.features.usage.warning_queries import WarningKey
from cornbot.matrix import posting
from cornbot.matrix.event_metadata import EventMetadata
from cornbot.matrix.render import escape_markdown
from cornbot.matrix.room_state_view import Room
from cornbot.runtime.budgets import MonthlyBudget, monthly_budgets

_WARN_AT = Decimal("0.8")


@dataclass(frozen=True, slots=True)
class BudgetWarning:
    key: WarningKey
    text: str


def unsent_warnings(tx: Tx, settings: Settings, *, logged_too: bool) -> list[BudgetWarning]:
    """Return the current warnings that no operator has received.

    Warnings that were already written to the log are included only if `logged_too` is true.
    """
    ignored = {warning_queries.LOG} if logged_too else set()
    return [
        each
        for each in _current(tx, settings)
        if not warning_queries.warned(tx, each.key) - ignored
    ]


def send(tx: Tx, settings: Settings, warning: BudgetWarning) -> bool:
    """Queue the warning for the operators. Return True if the caller should also log it."""
    warned = warning_queries.warned(tx, warning.key)
    for operator, room in _operator_rooms(tx, settings).items():
        if operator in warned:
            continue
        warning_queries.record_warning(tx, warning.key, operator)
        key = session_key(room, None)
        sessions.ensure(tx, key, room, None)
        posting.post(
            tx,
            sessions.get(tx, key),
            new_id("budget"),
            escape_markdown(warning.text),
            EventMetadata("status", ()),
            # Clients do not notify about an `m.notice`.
            extra={"msgtype": "m.text"},
        )
    if warning_queries.LOG not in warned:
        warning_queries.record_warning(tx, warning.key, warning_queries.LOG)
    return warning_queries.LOG not in warned


def _current(tx: Tx, settings: Settings) -> Iterator[BudgetWarning]:
    month, budgets = usage.first_of_month(tx.now), monthly_budgets(settings)
    for budget in budgets:
        cost = budget.spent(tx).cost or 0
        # In floats, 80% of 3 is more than 2.4.
        if Decimal(str(cost)) >= _WARN_AT * Decimal(str(budget.dollars)):
            yield BudgetWarning(
                WarningKey(month, budget.kind, budget.subject),
                f"The monthly budget {_whose(tx, settings, budget)} is at "
                f"{cost / budget.dollars:.0%}: {format_dollars(cost)} of "
                f"{format_dollars(budget.dollars)}. At 100% I refuse what it covers, until the "
                "month ends or you raise its monthly_cost.",
            )
    for label, spent in usage.totals(tx, "model", month).items():
        if spent.unpriced_tokens and any(b.spent(tx, label).unpriced_tokens for b in budgets):
            fix = (
                "Unless they are from before the model had a price, set input_price and "
                f"output_price in [models.{label}], to 0 if the model is free."
                if label in settings.models
                else "To limit it, set daily_tokens for users or rooms."
            )
            yield BudgetWarning(
                WarningKey(month, "unpriced", label),
                f'The monthly budgets do not count {spent.unpriced_tokens:,} tokens of "{label}", '
                f"because their price is unknown. {fix}",
            )


def _whose(tx: Tx, settings: Settings, budget: MonthlyBudget) -> str:
    match budget.kind:
        case "overall":
            return "for everything"
        case "model":
            return f'of the model "{budget.subject}"'
        case "room":
            name = describe_room(tx, settings.matrix.user_id, RoomId(budget.subject))
            return f'of the room "{name}"'
        case "user":
            user = UserId(budget.subject)
            return f"of {report.display_names(tx).get(user) or fallback_user_name(user)}"


def _operator_rooms(tx: Tx, settings: Settings) -> dict[UserId, RoomId]:
    """Return one direct chat for each operator who has one."""
    bot, found = settings.matrix.user_id, dict[UserId, RoomId]()
    for room_id in rooms.joined(tx):
        room = Room(tx, room_id)
        user = next((each for each in room.members(("join",), 2) if each != bot), None)
        if not user or not is_operator(settings.access, user) or not room.holds_only(bot, user):
            continue
        if not room.is_segment_or_topic(bot) and not room.state("m.room.tombstone"):
            found.setdefault(user, room_id)
    return found
