"""The `!reminders` and `!timezone` commands."""

import asyncio

from cornbot.command_types import Command, Invocation
from cornbot.config.access import is_operator
from cornbot.db.interface import Tx
from cornbot.features.reminders import queries, schedule, time_zones
from cornbot.features.reminders.queries import Reminder
from cornbot.features.reminders.time_zones import change_zone, zone_of
from cornbot.matrix.render import escape_markdown
from cornbot.matrix.room_state_view import Room

_HOW_TO_CANCEL = "`!reminders cancel N` cancels one. `!reminders cancel all` cancels all of yours."
_LISTED_CHARS = 200


async def _reminders(call: Invocation) -> None:
    def list_or_cancel(tx: Tx) -> str:
        visible = _visible_reminders(tx, call)
        match call.argument.lower().replace("#", "").split():
            case [] | ["list"]:
                return _listing(tx, call, visible)
            case ["cancel", "all"]:
                chosen = [each.number for each in visible if each.user == call.sender]
            case ["cancel", wanted]:
                chosen = [each.number for each in visible if str(each.number) == wanted]
            case _:
                return f"To set a reminder, just ask me for it. {_HOW_TO_CANCEL}"
        if not chosen:
            return "You have no such reminder here. `!reminders` lists them."
        for number in chosen:
            queries.end(tx, number)
        return f"Cancelled: {', '.join(f'reminder {number}' for number in chosen)}."

    await call.finish(list_or_cancel)


def _visible_reminders(tx: Tx, call: Invocation) -> list[Reminder]:
    """Return the reminders that the sender may see and cancel in this room.

    Alone with the bot, that is all of their own. In a shared room it is their own from that room,
    and for a moderator or an operator everyone's from that room.
    """
    room, own = Room(tx, call.room_id), queries.of_user(tx, call.sender)
    if room.holds_only(call.bot, call.sender):
        return own
    if room.is_moderator(call.sender) or is_operator(call.settings.access, call.sender):
        return queries.in_room(tx, call.room_id)
    return [each for each in own if each.room_id == call.room_id]


def _listing(tx: Tx, call: Invocation, reminders: list[Reminder]) -> str:
    if not reminders:
        return "You have no reminders here. Ask for one: “remind me tomorrow at 9 to call Kim”."
    lines = []
    for reminder in reminders:
        room = Room(tx, reminder.room_id)
        details = [schedule.describe(reminder.due, reminder.cron, reminder.time_zone)]
        if reminder.is_prompt:
            details.append("a task for me")
        if reminder.recipient:
            details.append(f"for {room.display_name(reminder.recipient)}")
        if reminder.user != call.sender:
            details.append(f"set by {room.display_name(reminder.user)}")
        if reminder.room_id != call.room_id:
            details.append("in another room")
        text = " ".join(reminder.text.split())[:_LISTED_CHARS]
        line = escape_markdown(f"{text} – {', '.join(details)}")
        lines.append(f"- **{reminder.number}**: {line}")
    return "\n".join(lines) + f"\n\n{_HOW_TO_CANCEL}"


async def _timezone(call: Invocation) -> None:
    zone = await asyncio.to_thread(time_zones.find_zone, call.argument) if call.argument else None

    def show_or_change(tx: Tx) -> str:
        if zone is None:
            now = escape_markdown(
                schedule.local_time(tx.now, zone_of(tx, call.settings, call.sender))
            )
            return f"For you it is {now}. To change that, write for example `!timezone Paris`."
        effect = change_zone(tx, call.settings, call.sender, zone)
        now = schedule.local_time(tx.now, zone)
        return escape_markdown(f"For you it is now {now}. {effect}".rstrip())

    await call.finish(show_or_change)


COMMANDS = (
    Command(
        ("reminders",),
        "Lists or cancels reminders",
        _reminders,
        usage="[cancel N|all]",
        common=True,
        ability="set reminders",
        help_text="To set one, just ask: “remind me tomorrow at 9 to call Kim”.",
    ),
    Command(("timezone",), "Shows or sets your time zone", _timezone, usage="[NAME]"),
)
