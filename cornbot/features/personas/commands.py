"""`!persona`, which lists the personas or picks one."""

from cornbot.command_types import Command, Invocation
from cornbot.config.access import may_use
from cornbot.config.settings import PersonaSettings
from cornbot.core.errors import Refused
from cornbot.db import sessions
from cornbot.db.interface import Tx
from cornbot.matrix.render import escape_markdown
from cornbot.sessions import preferences


async def _persona(call: Invocation) -> None:
    await call.require_unlocked("the persona")
    if not call.settings.personas:
        raise Refused("There are no personas here. An operator can add them to the configuration.")
    if not call.argument:
        await call.finish(lambda tx: _describe_choices(tx, call))
        return
    wanted = call.argument.strip().casefold()
    name = next((each for each in _usable(call) if each.casefold() == wanted), None)
    if name is None and wanted != "reset":
        await call.finish(lambda tx: f"I have no such persona. {_describe_choices(tx, call)}")
        return
    if not call.session.thread_root:
        await call.require_moderator("change the room's persona")
    await call.finish(lambda tx: _choose(tx, call, name))


def _usable(call: Invocation) -> dict[str, PersonaSettings]:
    """Return the personas whose model the sender may use in this room."""
    models = call.settings.models
    return {
        name: persona
        for name, persona in call.settings.personas.items()
        if persona.model is None or may_use(models[persona.model], call.sender, call.room_id)
    }


def _describe_choices(tx: Tx, call: Invocation) -> str:
    current = _describe_name(preferences.persona_name(tx, call.settings, call.session, call.sender))
    lines = [
        f"- **{escape_markdown(name)}**"
        + (f": {escape_markdown(persona.description)}" if persona.description else "")
        for name, persona in _usable(call).items()
    ]
    if not lines:
        return f"This conversation uses {current}. No persona is open to you here."
    return f"This conversation uses {current}. `!persona NAME` picks one:\n\n" + "\n".join(lines)


def _choose(tx: Tx, call: Invocation, name: str | None) -> str:
    settings, sender = call.settings, call.sender
    sessions.set_persona(tx, call.session.key, name, sender)
    session = sessions.get(tx, call.session.key)
    current = preferences.persona_name(tx, settings, session, sender)
    text = f"This conversation now uses {_describe_name(current)}."
    if name:
        persona = settings.personas[name]
        prompt = preferences.system_prompt(tx, settings, session, sender)
        if persona.system_prompt not in (None, prompt):
            text += " The prompt that was set here still applies, until you write `!system reset`."
        if persona.model not in (None, preferences.model_label(tx, settings, session, sender)):
            text += " The model that was picked here still applies, until you write `!model reset`."
    return text


def _describe_name(name: str | None) -> str:
    return f"the persona **{escape_markdown(name)}**" if name else "no persona"


PERSONA = Command(
    ("persona",),
    "Lists the personas, or picks one",
    _persona,
    usage="[NAME|reset]",
    is_available=lambda settings: bool(settings.personas),
)
