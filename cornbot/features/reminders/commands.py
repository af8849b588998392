"""/reminders and /timezone."""

import asyncio

from cornbot.commands import Command, Invocation
from cornbot.config.access import is_operator
from cornbot.db.database import Tx
from cornbot.features.reminders import queries, schedule
from cornbot.features.reminders.queries import Reminder
from cornbot.features.reminders.time_zones import move_to, zone_of
from cornbot.matrix.render import escape_markdown
from cornbot.matrix.rooms import Room

_HOW = "`/reminders cancel N` cancels one, and `/reminders cancel all` all of yours listed here."


async def _reminders(call: Invocation) -> None:
    def act(tx: Tx) -> str:
        visible = _visible(tx, call)
        match call.argument.lower().replace("#", "").split():
            case [] | ["list"]:
                return _listing(tx, call, visible)
            case ["cancel", "all"]:
                chosen = [number for number, each in visible.items() if each.user == call.sender]
            case ["cancel", wanted]:
                chosen = [number for number in visible if str(number) == wanted]
            case _:
                return f"To set a reminder, just ask me for it. {_HOW}"
        for number in chosen:
            queries.end(tx, number)
        if not chosen:
            return "You have no such reminder here. `/reminders` lists them."
        return f"Cancelled: {', '.join(f'reminder {number}' for number in chosen)}."

    await call.finish(act)


def _visible(tx: Tx, call: Invocation) -> dict[int, Reminder]:
    """In company, only what was set in this room. Its moderators see everyone's."""
    own = queries.of_user(tx, call.sender)
    if Room(tx, call.room_id).holds_only(call.bot, call.sender):
        return own
    moderates = Room(tx, call.room_id).is_moderator(call.sender)
    if moderates or is_operator(call.settings.access, call.sender):
        return queries.in_room(tx, call.room_id)
    return {number: each for number, each in own.items() if each.room_id == call.room_id}


def _listing(tx: Tx, call: Invocation, visible: dict[int, Reminder]) -> str:
    if not visible:
        return "You have no reminders here. Ask for one: “remind me tomorrow at 9 to call Kim”."
    lines = []
    for number, each in visible.items():
        when = schedule.describe(each.due, each.cron, each.time_zone)
        whose = Room(tx, each.room_id).display_name(each.user)
        remarks = ", a prompt" * each.is_prompt + f", for {whose}" * (each.user != call.sender)
        remarks += ", in another room" * (each.room_id != call.room_id)
        text = " ".join(each.text.split())[:200]
        lines.append(f"- **{number}**: {escape_markdown(f'{text} – {when}{remarks}')}")
    return "\n".join(lines) + f"\n\n{_HOW}"


async def _timezone(call: Invocation) -> None:
    zone = await asyncio.to_thread(schedule.find_zone, call.argument) if call.argument else None

    def settle(tx: Tx) -> str:
        if zone:
            move_to(tx, call.settings, call.sender, zone)
        now = escape_markdown(schedule.local_time(tx.now, zone_of(tx, call.settings, call.sender)))
        if zone:
            return f"For you it is now {now}. Your repeating reminders follow this clock."
        return f"For you it is {now}. To change that, write for example `/timezone Europe/Paris`."

    await call.finish(settle)


COMMANDS = (
    Command(("reminders",), "Lists or cancels reminders", _reminders, usage="[cancel N|all]"),
    Command(("timezone",), "Shows or sets your time zone", _timezone, usage="[NAME]"),
)
