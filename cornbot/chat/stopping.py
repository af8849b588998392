"""Stop the turn, or the slow command, that a session is running."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace

from cornbot.chat import final_reply
from cornbot.command_types import Command, CommandTable, Invocation
from cornbot.core.ids import EventId, SessionKey, derived_id
from cornbot.db import outbox, pending_uploads, queue, replies, runs, sessions
from cornbot.db.interface import Tx
from cornbot.db.queue import ItemKind, QueuedCommand, QueueItem
from cornbot.db.replies import Reply, Stop
from cornbot.matrix import posting
from cornbot.matrix.events import Reaction

log = logging.getLogger(__name__)
_COMMAND_STOPPED = "commands.stopped"


def stop(tx: Tx, reply: Reply, how: Stop) -> None:
    """Stop a reply. The stop is stored, so it also works before the run starts or after a crash."""
    replies.stop(tx, reply, how)
    if how == "asked":
        outbox.withdraw(tx, reply.session, reply.id)
    if run_id := sessions.get(tx, reply.session).active_run:
        runs.request_cancel(tx, run_id)


def stop_commands(tx: Tx, commands: CommandTable, items: Sequence[QueueItem]) -> int:
    """Dequeue the stoppable commands among `items`, drop their uploads, and return their count."""
    names = {name for name, command in commands.by_name.items() if command.stoppable}
    stopped = [item for item in items if isinstance(item, QueuedCommand) and item.name in names]
    if stopped:
        queue.remove(tx, stopped)
        pending_uploads.remove_for_messages(tx, [item.event_id for item in stopped])
        tx.signal(_COMMAND_STOPPED)
    return len(stopped)


async def run_unless_stopped(command: Command, call: Invocation) -> None:
    """Run a command, and cancel it if `stop_commands` removes it from the queue."""

    async def wait_for_stop() -> None:
        with call.db.signals.listen(_COMMAND_STOPPED) as signalled:
            while await call.db.read(lambda tx: queue.find(tx, call.event_id)):
                await signalled.wait()
                signalled.clear()

    tasks = [asyncio.ensure_future(command.run(call)), asyncio.create_task(wait_for_stop())]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


def stop_asked_before(tx: Tx, session: SessionKey, time: float) -> None:
    """Give up on the questions that have waited since before `time`. They stay as context."""
    if (seq := queue.last_seq_before(tx, session, time)) is None:
        return
    dropped = queue.demote_questions(tx, session, seq + 1)
    if (reply := replies.get_pending(tx, session)) and not reply.stopped:
        stop(tx, reply, "asked")
        dropped += len(reply.inputs)
    if dropped:
        log.error("%d questions in %r go unanswered: the bot cannot post there", dropped, session)


def session_of_turn(tx: Tx, event: EventId) -> SessionKey | None:
    """Return the session of a queued or answered message, or of one of the bot's own events."""
    if queued := queue.find(tx, event):
        return queued.session
    if answers := replies.answers_for(tx, event):
        return answers[-1].session
    own = outbox.slot_of(tx, event)
    return SessionKey(own[1]) if own else None


def stop_by_reaction(tx: Tx, commands: CommandTable, reaction: Reaction) -> None:
    """Stop the command or the turn that a 🛑 reaction points at, and nothing else.

    To stop a turn, the reaction may be on its question or on its answer.
    """
    target = reaction.target
    queued, own = queue.find(tx, target), outbox.slot_of(tx, target)
    given = replies.answers_for(tx, target)
    key = session_of_turn(tx, target)
    session = sessions.find(tx, key) if key else None
    if session is None or session.room_id != reaction.room:
        return
    reply = replies.get_pending(tx, session.key)
    if reply and (target in reply.inputs or (own and replies.accompanies(tx, reply, own[0]))):
        stop(tx, reply, "asked")
    elif queued and queued.kind in (ItemKind.QUESTION, ItemKind.UNSURE):
        queue.update(tx, replace(queued, kind=ItemKind.CONTEXT))
    elif queued and stop_commands(tx, commands, [queued]):
        posting.notify(tx, session, derived_id("stop", reaction.id), final_reply.STOPPED)
    else:
        # The model has finished, but the messages of a long answer may still be going out.
        answer = given[-1].id if given else outbox.answer_shown_by(tx, target)
        if answer and outbox.withdraw(tx, session.key, answer):
            posting.notify(tx, session, derived_id("stop", reaction.id), final_reply.STOPPED)
