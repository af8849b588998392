"""Check the daily budgets of tokens and the monthly budgets of money.

Budgets are checked before a model is called, against the stored usage. So the turn that crosses
one still finishes, and no check needs the price list. Days and months are those of UTC.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from cornbot.config.http_token_users import all_tokens, is_token_user, token_of, token_user
from cornbot.config.settings import Settings
from cornbot.core.errors import Refused
from cornbot.core.ids import RoomId, UserId, localpart_of
from cornbot.db import usage
from cornbot.db.interface import Tx
from cornbot.db.usage import UsageTotals
from cornbot.providers.pricing import has_price, is_free

_DAILY_RESET = "The count starts again at midnight UTC."
_MONTHLY_RESET = "The count starts again on the first of the month."
_PICK_ANOTHER = "Until then, !model picks another."


@dataclass(frozen=True, slots=True)
class MonthlyBudget:
    """One `monthly_cost` setting."""

    kind: Literal["overall", "user", "room", "model"]
    subject: str
    """The user's id, the room's id or the model's label. Empty for the overall budget."""
    dollars: float

    def applies_to(self, user: UserId | None, room: RoomId | None, label: str | None) -> bool:
        subjects = {"overall": "", "user": user, "room": room, "model": label}
        return subjects[self.kind] == self.subject

    def spent(self, tx: Tx, label: str | None = None) -> UsageTotals:
        """Return this month's usage under the budget, or only the part of one model."""
        if self.kind == "model" and label not in (None, self.subject):
            return UsageTotals(0, 0, 0)
        return usage.spent(
            tx,
            since=usage.first_of_month(tx.now),
            user=self.subject if self.kind == "user" else None,
            room=self.subject if self.kind == "room" else None,
            model=self.subject if self.kind == "model" else label,
        )


def monthly_budgets(settings: Settings) -> list[MonthlyBudget]:
    tokens = {token_user(name): table for name, table in all_tokens(settings).items()}
    budgets = [
        MonthlyBudget("overall", "", settings.limits.monthly_cost or 0),
        *(MonthlyBudget("user", k, v.monthly_cost or 0) for k, v in settings.users.items()),
        *(MonthlyBudget("user", k, v.monthly_cost or 0) for k, v in tokens.items()),
        *(MonthlyBudget("room", k, v.monthly_cost or 0) for k, v in settings.rooms.items()),
        *(MonthlyBudget("model", k, v.monthly_cost or 0) for k, v in settings.models.items()),
    ]
    return [budget for budget in budgets if budget.dollars]


def uncounted_by_budgets(settings: Settings) -> list[str]:
    """Return the configuration tables whose cost a monthly budget cannot count.

    These are the models without a known price, and the voice, speech and image services that are
    not local. This may load the price list, which blocks.
    """
    if all(budget.kind == "model" for budget in monthly_budgets(settings)):
        return []
    services = {"voice": settings.voice, "speech": settings.speech, "images": settings.images}
    return [
        *(f"[models.{label}]" for label, model in settings.models.items() if not has_price(model)),
        *(f"[{name}]" for name, table in services.items() if table and table.provider != "local"),
    ]


def daily_tokens_of(settings: Settings, user: UserId) -> int | None:
    """Return the user's own daily budget, or else the one that every user has."""
    table = settings.users.get(user)
    return (table.daily_tokens if table else None) or settings.limits.daily_tokens_per_user


def has_personal_budgets(settings: Settings) -> bool:
    return settings.limits.daily_tokens_per_user is not None or any(
        table.daily_tokens or table.monthly_cost for table in settings.users.values()
    )


def check_budgets(
    tx: Tx, settings: Settings, user: UserId | None, room: RoomId | None, label: str | None = None
) -> None:
    """Raise Refused if a budget is used up. `label` is None for speech and pictures."""
    if reason := why_over_budget(tx, settings, user, room, label):
        raise Refused(reason)


def why_over_budget(
    tx: Tx, settings: Settings, user: UserId | None, room: RoomId | None, label: str | None
) -> str | None:
    """Return a message that names a budget that is used up, or None if there is none."""
    return next(_monthly_refusals(tx, settings, user, room, label), None) or next(
        _daily_refusals(tx, settings, user, room, label), None
    )


def _daily_refusals(
    tx: Tx, settings: Settings, user: UserId | None, room: RoomId | None, label: str | None
) -> Iterator[str]:
    budget = token_of(settings, user).daily_tokens if user and is_token_user(user) else None
    if user and budget and usage.spent(tx, user=user).tokens >= budget:
        yield (
            f"This program has used its {budget:,} tokens for today "
            f"(http.tokens.{localpart_of(user)}.daily_tokens). {_DAILY_RESET}"
        )
    budget = daily_tokens_of(settings, user) if user else None
    if user and budget and usage.spent(tx, user=user).tokens >= budget:
        is_own = user in settings.users and settings.users[user].daily_tokens
        setting = "your daily_tokens" if is_own else "limits.daily_tokens_per_user"
        yield f"You have used your {budget:,} tokens for today ({setting}). {_DAILY_RESET}"
    budget = settings.rooms[room].daily_tokens if room and room in settings.rooms else None
    if budget and usage.spent(tx, room=room).tokens >= budget:
        yield (
            f"This room has used its {budget:,} tokens for today (its daily_tokens). {_DAILY_RESET}"
        )
    budget = settings.models[label].daily_tokens if label else None
    if budget and usage.spent(tx, model=label).tokens >= budget:
        yield (
            f"The model has used its {budget:,} tokens for today "
            f"(models.{label}.daily_tokens). {_DAILY_RESET} {_PICK_ANOTHER}"
        )


def _monthly_refusals(
    tx: Tx, settings: Settings, user: UserId | None, room: RoomId | None, label: str | None
) -> Iterator[str]:
    if label and is_free(settings.models[label]):
        return
    for budget in monthly_budgets(settings):
        if budget.applies_to(user, room, label) and (budget.spent(tx).cost or 0) >= budget.dollars:
            yield _monthly_refusal(budget)


def _monthly_refusal(budget: MonthlyBudget) -> str:
    """Return the refusal's text. It names no amount, because anyone in the room can read it."""
    used = "budget for this month"
    if budget.kind == "overall":
        return f"I have used my {used} (limits.monthly_cost). {_MONTHLY_RESET}"
    if budget.kind == "room":
        return f"This room has used its {used} (its monthly_cost). {_MONTHLY_RESET}"
    if budget.kind == "model":
        setting = f"models.{budget.subject}.monthly_cost"
        return f"The model has used its {used} ({setting}). {_MONTHLY_RESET} {_PICK_ANOTHER}"
    if is_token_user(user := UserId(budget.subject)):
        setting = f"http.tokens.{localpart_of(user)}.monthly_cost"
        return f"This program has used its {used} ({setting}). {_MONTHLY_RESET}"
    return f"You have used your {used} (your monthly_cost). {_MONTHLY_RESET}"
