"""Greet a room that the bot was invited to."""

from cornbot.command_types import CommandTable
from cornbot.config.settings import Settings
from cornbot.core.ids import UserId, derived_id
from cornbot.core.session_types import session_key
from cornbot.db import rooms, sessions
from cornbot.db.interface import Tx
from cornbot.matrix import posting
from cornbot.matrix.events import StateEvent
from cornbot.matrix.inbox import IncomingEvent
from cornbot.matrix.render import escape_markdown
from cornbot.matrix.room_state_view import Room


def greeting(settings: Settings, commands: CommandTable, room: Room, bot: UserId) -> str:
    """Return the greeting: how to talk to the bot in this room, plus any notes from features."""
    name = escape_markdown(room.display_name(bot))
    how = (
        "Ask me anything: while it is just us, I answer every message."
        if room.is_private(bot)
        else f"To ask me something, mention me, start with “{name}:”, or reply to me. "
        "I read the other messages here too, so that I can follow the conversation."
    )
    notes = [command.greeting(settings, room.id) for command in commands.available(settings)]
    closing = "`!clear` starts a new conversation, and `!help` shows what I can do."
    return " ".join([f"Hello, I am {name}, an AI assistant.", how, *filter(None, notes), closing])


def greet(
    settings: Settings, commands: CommandTable, bot: UserId, tx: Tx, incoming: IncomingEvent
) -> None:
    """Post the greeting, if the event is the bot's own first join."""
    event = incoming.event
    if not (isinstance(event, StateEvent) and (event.type, event.key) == ("m.room.member", bot)):
        return
    if not (incoming.live and event.content.get("membership") == "join"):
        return
    # A change of name or avatar is a join event too.
    if event.previous.get("membership") == "join":
        return
    creation = rooms.state(tx, event.room, "m.room.create")
    if not settings.chat.greeting or (creation and creation[0] == bot):
        return
    room, key = Room(tx, event.room), session_key(event.room)
    text = greeting(settings, commands, room, bot)
    sessions.ensure(tx, key, room.id)
    # The transaction id is derived from the room id, so rejoining the room sends no second
    # greeting.
    posting.notify(tx, sessions.get(tx, key), derived_id("hello", room.id), text)
