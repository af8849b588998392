"""/system, /listen and /stream."""

from cornbot.chat.streaming import streams
from cornbot.commands import Command, Invocation
from cornbot.db import rooms, sessions
from cornbot.db.database import Tx
from cornbot.matrix.render import escape_markdown
from cornbot.sessions import preferences

_LISTENING = {
    "all": "I answer every message in this room.",
    "mentions": "In this room I answer only mentions and replies to me.",
    "auto": "I answer everything while one person is here, and otherwise when I am addressed.",
}
_STREAMING = {
    "on": "In this room I show an answer as I write it.",
    "off": "In this room I send each answer whole.",
}


async def _system(call: Invocation) -> None:
    session = call.session

    def show(tx: Tx) -> str:
        prompt = escape_markdown(preferences.system_prompt(tx, call.settings, session))
        quoted = "\n".join(f"> {line}" for line in prompt.split("\n"))
        return f"The system prompt here is:\n\n{quoted}" if prompt else "There is no system prompt."

    if not call.argument:
        return await call.finish(show)
    if not session.thread_root:
        await call.require_moderator("change the room's system prompt")
    prompt = None if call.argument.lower() == "reset" else call.argument
    place = "this thread" if session.thread_root else "this room and its threads"
    return await call.finish(
        f"The system prompt is set for {place}. `/system reset` takes it back."
        if prompt
        else f"The system prompt is reset for {place}.",
        lambda tx: sessions.set_system_prompt_from_event(tx, session.key, prompt, call.event_id),
    )


async def _listen(call: Invocation) -> None:
    mode = call.argument.lower()
    if mode in _LISTENING:
        await call.require_moderator("change what I answer")
        stored = None if mode == "auto" else mode
        await call.finish(_LISTENING[mode], lambda tx: rooms.set_listen(tx, call.room_id, stored))
    else:
        mode = await call.db.read(lambda tx: rooms.preferences(tx, call.room_id).listen or "auto")
        await call.finish(
            f"Listening: **{mode}**. {_LISTENING[mode]} "
            "To change it, write `/listen all`, `/listen mentions` or `/listen auto`."
        )


async def _stream(call: Invocation) -> None:
    def show(tx: Tx) -> str:
        mode = "on" if streams(tx, call.settings, call.room_id) else "off"
        return (
            f"Streaming: **{mode}**. {_STREAMING[mode]} "
            "To change it, write `/stream on` or `/stream off`."
        )

    mode = call.argument.lower()
    if mode in _STREAMING:
        await call.require_moderator("change how I write")
        on = mode == "on"
        await call.finish(_STREAMING[mode], lambda tx: rooms.set_stream(tx, call.room_id, on))
    else:
        await call.finish(show)


COMMANDS = (
    Command(("system",), "Shows or sets the system prompt", _system, usage="[TEXT|reset]"),
    Command(("listen",), "Sets what I answer in this room", _listen, usage="[all|mentions|auto]"),
    Command(("stream",), "Sets whether I edit as I write in this room", _stream, usage="[on|off]"),
)
