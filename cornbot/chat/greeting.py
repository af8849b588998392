"""Saying how to use the bot, once, in a room that it was invited to."""

from cornbot.config.live import LiveSettings
from cornbot.core.ids import UserId, derived_id
from cornbot.core.session import session_key
from cornbot.db import rooms, sessions
from cornbot.db.database import Tx
from cornbot.matrix import posting
from cornbot.matrix.events import StateEvent
from cornbot.matrix.inbox import IncomingEvent
from cornbot.matrix.render import escape_markdown
from cornbot.matrix.rooms import Room


def greet(settings: LiveSettings, bot: UserId, tx: Tx, arrival: IncomingEvent) -> None:
    event = arrival.event
    if not (isinstance(event, StateEvent) and (event.type, event.key) == ("m.room.member", bot)):
        return
    if not (arrival.live and event.content.get("membership") == "join"):
        return
    # A change of name or avatar is a join event too.
    if event.previous.get("membership") == "join":
        return
    creation = rooms.state(tx, event.room, "m.room.create")
    if not settings.current.chat.greeting or (creation and creation[0] == bot):
        return
    room, key = Room(tx, event.room), session_key(event.room)
    name = escape_markdown(room.display_name(bot))
    how = (
        "While it is just us, I answer every message."
        if room.is_private(bot)
        else f"To ask me something, mention me, start with “{name}:”, or reply to me. "
        "What else is said here, I read as context."
    )
    text = (
        f"Hello, I am {name}, an AI assistant. {how} Each thread is its own conversation. "
        "`!clear` starts afresh, and `!help` lists the commands."
    )
    sessions.ensure(tx, key, room.id)
    # Named after the room, so that coming back to it brings no second greeting.
    posting.notify(tx, sessions.get(tx, key), derived_id("hello", room.id), text)
