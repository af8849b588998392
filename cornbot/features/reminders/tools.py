"""The model's tools for reminders (set, list, cancel), the current time and the time zone.

They need nothing but the database, so a worker can run them.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from cornbot.config.live_settings import LiveSettings
from cornbot.config.settings import Settings
from cornbot.core.executor_types import Tool, ToolCall, ToolResult
from cornbot.core.ids import (
    EventId,
    Json,
    MessageId,
    RoomId,
    UserId,
    derived_id,
    is_matrix_event,
    localpart_of,
)
from cornbot.db import replies, transcript, user_preferences
from cornbot.db.interface import Database, Tx
from cornbot.feature import TurnContext
from cornbot.features.reminders import queries, schedule, time_zones
from cornbot.features.reminders.queries import Reminder
from cornbot.features.reminders.schedule import InvalidReminder
from cornbot.features.reminders.time_zones import change_zone, zone_of
from cornbot.matrix.room_state_view import Room

_MAX_PER_USER = 100
_MAX_TEXT_CHARS = 2000
_PLACEHOLDER = re.compile(r"0+(\.0*)?|null|none|false|n/a", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class _ToolUse:
    """One call of a tool, inside its transaction."""

    tx: Tx
    settings: Settings
    turn: TurnContext
    user: UserId
    room: RoomId
    call: ToolCall

    def text(self, name: str) -> str:
        """Return an argument as text. Small models quote numbers, and send null for "absent"."""
        value = self.call.arguments.get(name)
        if isinstance(value, list | dict):
            raise InvalidReminder(f"`{name}` must be a single value.")
        return str(value or "").strip()

    def optional(self, name: str) -> str:
        """Like `text`, but treat placeholders such as "0" or "none" as a missing argument."""
        value = self.text(name)
        return "" if _PLACEHOLDER.fullmatch(value) else value

    def sources(self) -> tuple[EventId, ...]:
        """Return the messages that this turn answers."""
        reply = replies.get_pending(self.tx, self.turn.session.key)
        return reply.inputs if reply else ()

    def require_one_asker(self) -> None:
        """Refuse if the turn answers several people, because tools act only as the last asker."""
        key = self.turn.session.key
        asked = (transcript.find(self.tx, key, MessageId(each)) for each in self.sources())
        if any(entry and entry.sender != self.user for entry in asked):
            raise InvalidReminder(
                "Nothing was changed: several people asked at once, so it is unclear whose this "
                "is. Tell the one who wanted it to ask again."
            )

    def own_in_session(self) -> list[Reminder]:
        """Return the asker's reminders in this session. Those of other sessions may be private."""
        here = (self.room, self.turn.session.thread_root)
        found = queries.of_user(self.tx, self.user)
        return [each for each in found if (each.room_id, each.thread_root) == here]


class ReminderTools:
    """Builds the tools for each turn. Every call is one transaction."""

    def __init__(self, db: Database, settings: LiveSettings) -> None:
        self._db = db
        self._settings = settings

    def for_turn(self, turn: TurnContext) -> list[Tool]:
        user, room = turn.user, turn.session.room_id
        if user is None or room is None:
            return []

        def tool(act: Callable[[_ToolUse], str], description: str, properties: Json) -> Tool:
            async def run(call: ToolCall) -> ToolResult:
                settings = self._settings.current
                try:
                    text = await self._db.write(
                        lambda tx: act(_ToolUse(tx, settings, turn, user, room, call))
                    )
                except InvalidReminder as error:
                    return ToolResult(str(error), is_error=True)
                return ToolResult(text)

            schema: Json = {"type": "object", "properties": properties}
            if properties:
                schema["required"] = list(properties)[:1]
            return Tool(act.__name__, description, schema, run, essential=False, priority=10)

        return [tool(*entry) for entry in _TOOLS]


def set_reminder(use: _ToolUse) -> str:
    tx, text = use.tx, use.text("text")
    call_id = derived_id("call", use.turn.message_id, use.call.id)
    if number := queries.number_for(tx, call_id):
        return f"Reminder {number} is set."
    if not 0 < len(text) <= _MAX_TEXT_CHARS:
        raise InvalidReminder(f"`text` must hold 1 to {_MAX_TEXT_CHARS} characters.")
    use.require_one_asker()
    sources = use.sources()
    if not any(map(is_matrix_event, sources)):
        raise InvalidReminder(
            "This is a scheduled prompt. Carry it out now; it cannot set another."
        )
    if len(queries.of_user(tx, use.user)) >= _MAX_PER_USER:
        raise InvalidReminder(
            f"The user has {_MAX_PER_USER} reminders, the limit. Cancel one first."
        )
    named, cron = use.optional("time_zone"), use.optional("cron") or None
    zone = time_zones.find_zone(named) if named else zone_of(tx, use.settings, use.user)
    due = _first_due(use, zone)
    is_prompt = use.text("is_prompt").lower() == "true"
    wanted = "" if is_prompt else use.optional("person")
    person = _find_person(use, wanted) if wanted else use.user
    recipient = None if person == use.user else person
    root = use.turn.session.thread_root
    reminder = Reminder(
        use.turn.message_id, use.user, use.room, root, text, is_prompt, cron, zone, due, recipient
    )
    # After `!retry`, the new answer's reminders replace those of the old answer.
    for source in sources:
        for earlier in queries.origins_of_event(tx, source):
            if earlier.message_id != use.turn.message_id:
                queries.end(tx, earlier.number)
    number = queries.add(tx, call_id, reminder, use.turn.session.key, sources)
    result = f"Reminder {number} is set: {schedule.describe(due, cron, zone)}."
    if person is None:
        result += " That person is not in this room, so tell the user that it comes to them."
    elif recipient:
        result += f" It will mention {Room(tx, use.room).display_name(recipient)}."
    if (
        not named
        and not use.optional("in_minutes")
        and not user_preferences.time_zone(tx, use.user)
    ):
        result += f" The user has set no time zone. Tell them that {zone} was assumed."
    return result


def _find_person(use: _ToolUse, wanted: str) -> UserId | None:
    """Return the member of the room with this id, name or first name, if there is one."""
    name, room = wanted.casefold().removeprefix("@"), Room(use.tx, use.room)
    if name in ("me", "myself", "user", "the user"):
        return use.user
    people = room.people(use.settings.matrix.user_id)
    names = {person: room.display_name(person).casefold() for person in people}
    for matches in (
        [person for person in people if person.casefold() == f"@{name}"],
        [person for person in people if name in (names[person], localpart_of(person))],
        [person for person in people if name in names[person].split()],
    ):
        if len(matches) > 1:
            listed = ", ".join(matches[:10])
            raise InvalidReminder(f"Several people have that name. Ask which is meant: {listed}.")
        if matches:
            return matches[0]
    return None


def _first_due(use: _ToolUse, zone: str) -> float:
    at, minutes, cron = map(use.optional, ("at", "in_minutes", "cron"))
    if sum(map(bool, (at, minutes, cron))) != 1:
        raise InvalidReminder("Give exactly one of `at`, `in_minutes` and `cron`.")
    if at:
        return schedule.once_at(at, zone, use.tx.now)
    if cron:
        return schedule.first_repeat(cron, zone, use.tx.now)
    try:
        return schedule.once_in(float(minutes) * 60, use.tx.now)
    except ValueError:
        raise InvalidReminder("`in_minutes` must be a number.") from None


def list_reminders(use: _ToolUse) -> str:
    found = use.own_in_session()
    for reminder in found:
        queries.add_copy(use.tx, reminder.number, use.turn.message_id)
    lines = [
        f"Reminder {each.number}, {schedule.describe(each.due, each.cron, each.time_zone)}: "
        f"{each.text}"
        for each in found
    ]
    return "\n".join(lines) or "None in this conversation. The user can type !reminders for all."


def cancel_reminder(use: _ToolUse) -> str:
    use.require_one_asker()
    numbers = {str(reminder.number): reminder.number for reminder in use.own_in_session()}
    number = numbers.get(use.text("number"))
    if number is None:
        raise InvalidReminder("The user has no such reminder in this conversation.")
    queries.end(use.tx, number)
    return f"Reminder {number} is cancelled."


def current_time(use: _ToolUse) -> str:
    return schedule.local_time(use.tx.now, zone_of(use.tx, use.settings, use.user))


def set_time_zone(use: _ToolUse) -> str:
    use.require_one_asker()
    effect = change_zone(use.tx, use.settings, use.user, time_zones.find_zone(use.text("name")))
    return f"Set. It is now {current_time(use)}." + (f" Tell the user: {effect}" if effect else "")


def _field(kind: str, description: str) -> Json:
    return {"type": kind, "description": description}


# Each tool's first property is required. The descriptions are short, as every turn pays for them.
_TOOLS: tuple[tuple[Callable[[_ToolUse], str], str, Json], ...] = (
    (
        set_reminder,
        "Schedule a reminder or a prompt in this conversation. Give one of at, in_minutes, cron.",
        {
            "text": _field("string", "What to remind of, or the task to do then"),
            "at": _field("string", "Local: 18:30, tomorrow 09:00, friday 09:00, YYYY-MM-DD HH:MM"),
            "in_minutes": {"type": "number"},
            "cron": _field("string", "To repeat, in local time. Weekdays at 8: 0 8 * * 1-5"),
            "person": _field("string", "Who to remind, only if not the user"),
            "is_prompt": _field("boolean", "true: you are given text as a task each time"),
            "time_zone": _field("string", "Only if not the user's own"),
        },
    ),
    (list_reminders, "List the user's reminders.", {}),
    (cancel_reminder, "Cancel a reminder.", {"number": {"type": "integer"}}),
    (current_time, "The user's date and time now.", {}),
    (set_time_zone, "Save the user's time zone.", {"name": _field("string", "IANA name")}),
)
