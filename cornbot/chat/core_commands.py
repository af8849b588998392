"""The commands that belong to no feature, such as `!stop`, `!model` and `!help`."""

from functools import partial

from cornbot.chat import corrections, help_texts, stopping
from cornbot.chat.backfill import Backfill
from cornbot.chat.streaming import streams
from cornbot.command_types import Command, CommandTable, Invocation
from cornbot.config.access import may_use
from cornbot.core.errors import ModelError, Refused
from cornbot.core.token_estimates import calibration, entry_tokens, text_tokens
from cornbot.db import outbox, queue, replies, rooms, sessions
from cornbot.db.interface import Tx
from cornbot.feature_set import FeatureSet
from cornbot.matrix.render import escape_markdown
from cornbot.providers.answer_notices import WITHOUT_TOOLS
from cornbot.runtime.shared_model_state import Models
from cornbot.sessions import history_window, model_refusals, preferences


class CoreCommands:
    """Defines the core commands, and holds the objects that their handlers need."""

    def __init__(
        self, commands: CommandTable, features: FeatureSet, models: Models, backfill: Backfill
    ) -> None:
        self._commands = commands
        self._features = features
        self._models = models
        self._backfill = backfill

    def commands(self) -> list[Command]:
        return [
            Command(
                ("stop",),
                "Stops the answer that I am writing",
                partial(_stop, self._commands),
                at_once=True,
                common=True,
                help_text="To stop just one answer, react to it or to its question with 🛑.",
            ),
            Command(
                ("retry",),
                "Answers the last message again",
                self._retry,
                common=True,
                help_text="Editing your last message gets you a new answer too.",
            ),
            Command(
                ("model",),
                "Shows or changes the AI model",
                _model,
                usage="[NAME|reset]",
                help_text="`!model` on its own lists the models that you can choose. "
                "A thread uses its room's model until you choose another one in it.",
            ),
            Command(
                ("system",),
                "Shows or changes my standing instructions (the system prompt)",
                _system,
                usage="[TEXT|reset]",
                help_text="For example: `!system Answer in French, and keep it short.`",
            ),
            Command(
                ("listen",),
                "Chooses which messages I answer in this room",
                _listen,
                usage="[all|mentions|auto]",
                help_text="\n".join(f"- `{mode}`: {text}" for mode, text in _LISTENING.items()),
            ),
            Command(
                ("stream",),
                "Chooses whether answers appear as I write them",
                _stream,
                usage="[on|off]",
            ),
            Command(
                ("status",),
                "Shows the model, and how long this conversation is",
                self._status,
                at_once=True,
            ),
            Command(
                ("help",),
                "Shows this list, or explains one command",
                self._help,
                usage="[COMMAND]",
                at_once=True,
            ),
        ]

    async def _retry(self, call: Invocation) -> None:
        await self._backfill.prepare(call.session)

        def retry(tx: Tx) -> bool:
            last = corrections.last_reply(tx, call.item)
            return last is not None and corrections.ask_again(tx, call.item, last, None)

        if not await call.db.write(retry):
            raise Refused("There is no message here to answer again.")

    async def _status(self, call: Invocation) -> None:
        settings, key = call.settings, call.session.key
        label = await call.db.read(
            lambda tx: preferences.model_label(tx, settings, call.session, call.sender)
        )
        model = settings.models[label]
        lines = [
            f"Model: {escape_markdown(label)} ({escape_markdown(model.name)}, "
            f"through {escape_markdown(model.provider)})"
        ]
        try:
            ready = await self._models.ready(label)
            size, takes_tools = ready.context_tokens, ready.takes_tools
        except ModelError as error:
            size, takes_tools = 0, True
            lines.append(escape_markdown(str(error)))
        if await call.db.read(call.is_locked_out):
            lines.clear()
        await self._backfill.prepare(call.session)

        def describe(tx: Tx) -> str:
            stored = history_window.read(tx, key, size)
            session = stored.session
            used = sum(map(entry_tokens, [*history_window.head(session), *stored.entries]))
            used += text_tokens(preferences.system_prompt(tx, settings, session))
            used = round(used * calibration(stored.entries, model.as_model(label)))
            waiting = queue.count_waiting(tx, key)
            has_tools = takes_tools and not model_refusals.tools_were_refused(
                stored.entries, model.name
            )
            found = [
                None if has_tools else f"The model {WITHOUT_TOOLS}",
                f"Length: about {min(used, size):,} of {size:,} tokens" if size else None,
                "The oldest messages no longer fit" if size and used > size else None,
                "This continues an earlier conversation" if session.archive_excerpt else None,
                "Older messages have been summarised" if session.summary else None,
                f"Now: {'answering' if replies.get_pending(tx, key) else 'idle'}"
                + (f", with {waiting} more waiting" if waiting else ""),
                *self._features.status_lines(tx, session),
            ]
            return "\n".join(f"- {line}" for line in (*lines, *found) if line)

        await call.finish(describe)

    async def _help(self, call: Invocation) -> None:
        if call.argument:
            await call.finish(help_texts.about(call.argument, self._commands, call.settings))
        else:
            await call.finish(help_texts.overview(self._commands, call.settings))


async def _stop(commands: CommandTable, call: Invocation) -> None:
    key = call.session.key

    def stop(tx: Tx) -> str:
        withdrawn = queue.demote_questions(tx, key, call.item.seq) + outbox.withdraw(tx, key)
        earlier = queue.commands_before(tx, key, call.item.seq)
        withdrawn += stopping.stop_commands(tx, commands, earlier)
        reply = replies.get_pending(tx, key)
        # A `!stop` that was delayed must not stop what was asked after it.
        if reply and any(item.seq < call.item.seq for item in queue.assigned(tx, key, reply.id)):
            stopping.stop(tx, reply, "asked")
            return ""
        return "Stopped." if withdrawn else "Nothing is running here."

    await call.finish(stop)


async def _model(call: Invocation) -> None:
    await call.require_unlocked("the model")
    settings, session = call.settings, call.session
    usable = [
        label
        for label, model in settings.models.items()
        if may_use(model, call.sender, call.room_id)
    ]
    choices = ", ".join(escape_markdown(label) for label in usable) or "none"
    if not call.argument:
        label = await call.db.read(
            lambda tx: preferences.model_label(tx, settings, session, call.sender)
        )
        await call.finish(
            f"This conversation uses **{escape_markdown(label)}**. You can choose: {choices}."
        )
        return
    wanted = call.argument.strip().casefold()
    named = [each for each in usable if each.casefold() == wanted]
    named += [each for each in usable if settings.models[each].name.casefold() == wanted]
    known = {
        name.casefold() for label, model in settings.models.items() for name in (label, model.name)
    }
    if not named and (wanted != "reset" or wanted in known):
        await call.finish(f"You can't use a model of that name here. You can choose: {choices}.")
        return
    if not session.thread_root:
        await call.require_moderator("change the room's model")

    def choose(tx: Tx) -> str:
        sessions.set_model(tx, session.key, named[0] if named else None, call.sender)
        label = preferences.model_label(tx, settings, sessions.get(tx, session.key), call.sender)
        inherited = "" if named else ", which it inherits"
        return f"This conversation now uses **{escape_markdown(label)}**{inherited}."

    await call.finish(choose)


_LISTENING = {
    "all": "I answer every message in this room.",
    "mentions": "In this room I answer only mentions and replies to me.",
    "auto": "I answer everything if we are alone. In a group, mention me or reply to me.",
}
_STREAMING = {
    "on": "In this room I show an answer as I write it.",
    "off": "In this room I send each answer whole.",
}


async def _system(call: Invocation) -> None:
    await call.require_unlocked("the system prompt")
    session = call.session

    def show(tx: Tx) -> str:
        prompt = escape_markdown(preferences.system_prompt(tx, call.settings, session))
        quoted = "\n".join(f"> {line}" for line in prompt.split("\n"))
        return (
            f"My instructions here are:\n\n{quoted}" if prompt else "I have no instructions here."
        )

    if not call.argument:
        return await call.finish(show)
    if not session.thread_root:
        await call.require_moderator("change my instructions")
    prompt = None if call.argument.lower() == "reset" else call.argument
    place = "this thread" if session.thread_root else "this room and its threads"
    return await call.finish(
        f"I will follow that in {place}. `!system reset` takes it back."
        if prompt
        else f"I am back to my usual instructions in {place}.",
        lambda tx: sessions.set_system_prompt_from_event(
            tx, session.key, prompt, call.event_id, call.sender
        ),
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
            "To change it, write `!listen all`, `!listen mentions` or `!listen auto`."
        )


async def _stream(call: Invocation) -> None:
    def show(tx: Tx) -> str:
        mode = "on" if streams(tx, call.settings, call.room_id) else "off"
        return (
            f"Streaming: **{mode}**. {_STREAMING[mode]} "
            "To change it, write `!stream on` or `!stream off`."
        )

    mode = call.argument.lower()
    if mode in _STREAMING:
        await call.require_moderator("change how I write")
        on = mode == "on"
        await call.finish(_STREAMING[mode], lambda tx: rooms.set_stream(tx, call.room_id, on))
    else:
        await call.finish(show)
