"""`!speak`: choose when the bot also speaks its answers."""

from cornbot.command_types import Invocation
from cornbot.config.access import may_use
from cornbot.core.errors import Refused
from cornbot.features.speech import queries
from cornbot.features.speech.queries import Mode

_DESCRIPTIONS = {
    Mode.ON: "I send every answer here as a voice message too.",
    Mode.OFF: "I answer here only in writing.",
    Mode.AUTO: "I answer a voice message with a voice message too.",
}


async def run_speak(call: Invocation) -> None:
    session, speech, choice = call.session, call.settings.speech, call.argument.lower()
    if speech is None:
        raise Refused("I am not set up to speak. An operator can add [speech] to my settings.")
    if choice != Mode.OFF and not may_use(speech, call.sender, call.room_id):
        raise Refused("I may not speak to you in this room (speech.users, speech.rooms).")
    if choice not in _DESCRIPTIONS:
        current = await call.db.read(lambda tx: queries.mode_of(tx, session))
        advice = "To change that, write `!speak on`, `!speak off` or `!speak auto`."
        return await call.finish(f"{_DESCRIPTIONS[current]} {advice}")
    if not session.thread_root:
        await call.require_moderator("change whether I speak")
    mode = Mode(choice)
    return await call.finish(_DESCRIPTIONS[mode], lambda tx: queries.set_mode(tx, session, mode))
