"""`!memory`, `!why`, `!recall` and `!forget this`."""

from collections.abc import Awaitable, Callable, Sequence

from cornbot.command_types import Command, Invocation
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.errors import Refused
from cornbot.core.ids import RoomId
from cornbot.db import transcript
from cornbot.db.interface import Tx
from cornbot.features.memory import (
    answer_provenance,
    exclusions,
    index_change_queue,
    prompt_excerpts,
)
from cornbot.features.memory.index_change_queue import ChangeKind
from cornbot.features.memory.index_types import Passage
from cornbot.features.memory.on_off_modes import Mode, mode_at, session_mode, set_mode
from cornbot.features.memory.search import Search
from cornbot.features.memory.turn_recall import checked_search
from cornbot.features.memory.visibility import earlier_versions
from cornbot.matrix.render import escape_markdown

_RECALLED = 5
_MOST_LISTED = 40
_MODES = {
    Mode.ON: "I remember what is said in {place}, and use it in later conversations.",
    Mode.READ: "In {place} I use what I remember, but I remember nothing that is said from now on.",
    Mode.OFF: "I remember nothing from {place}, and am given no earlier conversations here. "
    "`!recall` still searches cleared ones.",
}
_TAKEN_IN = (
    " That includes the earlier conversations here. I use a message only where everyone present "
    "could have read it."
)
_USAGE = (
    "To change it, write `!memory on`, `!memory read` or `!memory off`. "
    "`!memory me off` keeps your own messages out everywhere."
)
_HELP = (
    "`!memory on` remembers and uses earlier conversations, `!memory read` only uses them, and "
    "`!memory off` does neither. In a thread, it sets that thread's mode. `!memory me off` keeps "
    "your own messages out everywhere, and `!forget this` takes this conversation out."
)


class MemoryCommands:
    """The memory commands. `before_use` is awaited when memory is turned on in a room."""

    def __init__(
        self, clock: Clock, search: Search, before_use: Callable[[RoomId], Awaitable[None]]
    ) -> None:
        self._clock = clock
        self._search = search
        self._before_use = before_use

    def commands(self) -> list[Command]:
        return [
            Command(
                ("memory",),
                "Sets whether I remember what is said here",
                self._memory,
                usage="[on|read|off|me on|me off]",
                help_text=_HELP,
                greeting=_greeting,
            ),
            Command(("recall",), "Searches earlier conversations", self._recall, usage="WORDS"),
            Command(("why",), "Lists the old messages that my last answer was given", self._why),
        ]

    async def _memory(self, call: Invocation) -> None:
        match call.argument.lower().split():
            case ["on" | "read" | "off" as mode]:
                await self._set_mode(call, Mode(mode))
            case ["me", "on" | "off" as choice]:
                await _set_opted_out(call, is_out=choice == "off")
            case _:
                await call.finish(lambda tx: _describe(tx, call))

    async def _set_mode(self, call: Invocation, mode: Mode) -> None:
        room, thread = call.room_id, call.session.thread_root
        room_mode = await call.db.read(lambda tx: mode_at(tx, call.settings, room))
        # Anyone may make the bot remember less in a thread where only they have written. Every
        # other change affects other people, so it needs a moderator.
        remembers_more = list(Mode).index(mode) < list(Mode).index(room_mode)
        if not thread or remembers_more or await call.db.read(lambda tx: _others_spoke(tx, call)):
            await call.require_moderator("change what I remember")
        if mode is not Mode.OFF:
            await self._before_use(room)

        def change(tx: Tx) -> str:
            was = session_mode(tx, call.settings, call.session)
            for each in (room, *(() if thread else earlier_versions(tx, room))):
                set_mode(tx, each, thread, mode)
            index_change_queue.add_changes(tx, ChangeKind.MODE, [room])
            if mode is Mode.READ:
                exclusions.exclude_queued(
                    tx, room, call.session.key if thread else None, call.item.seq
                )
            takes_in = mode is Mode.ON or (mode is Mode.READ and was is Mode.OFF)
            return _mode_text(call, mode) + (_TAKEN_IN if takes_in else "")

        await call.finish(change)

    async def _recall(self, call: Invocation) -> None:
        if not call.argument:
            raise Refused("Say what to look for, as in `!recall lisbon hotel`.")
        query = checked_search(call.argument, self._clock)
        results = await self._search.on_request(call.session, query)
        best: dict[str, Passage] = {}
        for hit in results.hits:
            if hit.is_match:
                best.setdefault(hit.passage.source.name, hit.passage)
        shown = list(best.values())[:_RECALLED]
        link = await self._search.links(call.room_id, shown)
        sought = [word.term for word in query.words]
        text = _listing(shown, link, sought, 200) or "I found nothing about that."
        if not results.is_complete:
            text += "\n\nI am still reading old conversations, so there may be more."
        await call.finish(text)

    async def _why(self, call: Invocation) -> None:
        ids = await call.db.read(
            lambda tx: answer_provenance.given_to_last_answer(tx, call.session.key)
        )
        if not ids:
            return await call.finish("My last answer here was given no old messages.")
        passages = await self._search.look_up(call.room_id, ids)
        parts = [
            "My last answer was given these old messages, the most relevant first:"
            if passages
            else "My last answer was given old messages, but I can no longer show them here.",
            _listing(passages[:_MOST_LISTED], self._search.link_to, (), 120),
        ]
        if passages and (hidden := len(ids) - len(passages[:_MOST_LISTED])):
            parts.append(f"It was given {hidden} more.")
        return await call.finish("\n\n".join(filter(None, parts)))


async def forget_conversation(call: Invocation) -> None:
    """Run `!forget this`. The notes feature, which has the `!forget` command, calls it."""
    if await call.db.read(lambda tx: _others_spoke(tx, call)):
        await call.require_moderator("make me forget other people's words")

    def forget(tx: Tx) -> None:
        entries = transcript.all_messages(tx, call.session.key)
        exclusions.forget(tx, call.room_id, [entry.id for entry in entries])

    await call.finish(
        "What has been said in this conversation is out of my memory, and no other conversation "
        "will be given it. To keep out what follows too, write `!memory read`.",
        forget,
    )


async def _set_opted_out(call: Invocation, *, is_out: bool) -> None:
    await call.finish(
        "Your messages, and my answers to them, now stay out of my memory in every room. "
        "`!memory me on` takes that back."
        if is_out
        else "I remember your messages again where memory is on, including those from before you "
        "turned it off. What you said in between stays out.",
        lambda tx: exclusions.set_opted_out(tx, call.sender, is_out),
    )


def _describe(tx: Tx, call: Invocation) -> str:
    own = " Your own messages stay out." if exclusions.has_opted_out(tx, call.sender) else ""
    return f"{_mode_text(call, session_mode(tx, call.settings, call.session))}{own} {_USAGE}"


def _mode_text(call: Invocation, mode: Mode) -> str:
    place = "this thread" if call.session.thread_root else "this room"
    return f"Memory: **{mode}**. {_MODES[mode].format(place=place)}"


def _others_spoke(tx: Tx, call: Invocation) -> bool:
    sql = "SELECT 1 FROM messages WHERE session_key = ? AND role = 'user' AND sender <> ? LIMIT 1"
    return tx.one(sql, call.session.key, call.sender) is not None


def _listing(
    passages: Sequence[Passage], link: Callable[[Passage], str], sought: Sequence[str], chars: int
) -> str:
    lines = []
    for passage in passages:
        message = passage.message
        speaker = f"{' '.join(message.speaker.split())}: " if message.speaker else ""
        text = escape_markdown(speaker + prompt_excerpts.snippet(message.text, sought, chars))
        lines.append(f"- [{prompt_excerpts.date_of(passage)}]({link(passage)}) {text}")
    return "\n".join(lines)


def _greeting(settings: Settings, _room: RoomId) -> str:
    if Mode(settings.memory.default) is not Mode.ON:
        return ""
    return "I remember what is said here for later conversations, and `!memory off` stops that."
