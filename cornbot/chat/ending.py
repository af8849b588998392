"""The transaction that settles a reply: its inputs used up, its final text queued."""

from cornbot.chat import posting, sealing
from cornbot.core.run import Run, Status
from cornbot.matrix.mark import Mark
from cornbot.matrix.render import literal
from cornbot.store import outbox, queue, replies, sessions, transcript
from cornbot.store.database import Tx
from cornbot.store.replies import Reply

STOPPED = "Stopped."
_LONGEST_ERROR = 1500


def end_reply(tx: Tx, run: Run) -> None:
    reply = replies.owed(tx, run.session)
    # After a correction the reply stays owed, and starts over.
    if reply is None or reply.id != run.message_id or reply.stopped == "corrected":
        return
    if run.status is Status.COMPLETED:
        reply = sealing.catch_up(tx, reply, run)
        settle(tx, reply, run.output, STOPPED if reply.stopped else None)
    elif run.status is Status.CANCELLED:
        settle(tx, reply, run.output, STOPPED)
    else:
        settle(tx, reply, run.output, literal((run.error or "")[:_LONGEST_ERROR]))


def settle(tx: Tx, reply: Reply, output: str, notice: str | None) -> None:
    """With a notice, even an empty one, the answer did not complete."""
    session = sessions.get(tx, reply.session)
    text = output[reply.sealed :].strip("\n")
    begun = outbox.uses(tx, reply.slot) > 0
    if notice is None and not text.strip():
        notice = "Done."
    # What is half on the screen is finished. What nobody has seen need not appear.
    if text.strip() and (notice is None or begun):
        answer = Mark("answer", reply.inputs, reply=reply.id)
        posting.post(tx, session, f"{reply.id}.final", text, answer, slot=reply.slot)
        begun = False
    if notice or begun:
        marked, slot = Mark("notice", reply.inputs, reply=reply.id), reply.slot if begun else None
        posting.post(tx, session, f"{reply.id}.notice", notice or STOPPED, marked, slot=slot)
    items = queue.assigned(tx, reply.session, reply.id)
    queue.remove(tx, items)
    replies.record(tx, reply)
    for item in () if notice is None else items:
        if not transcript.copies_of(tx, item.event_id):
            replies.note_refused(tx, reply, item.event_id, item.sender)
    replies.remove(tx, reply)
