"""Finish a reply: remove its inputs from the queue, and put its final text in the outbox."""

from cornbot.chat import streaming, tool_progress
from cornbot.config.live_settings import LiveSettings
from cornbot.core.run_types import Run, RunStatus
from cornbot.db import outbox, queue, replies, sessions, transcript
from cornbot.db.interface import Tx
from cornbot.db.replies import Reply
from cornbot.matrix import posting
from cornbot.matrix.event_metadata import EventMetadata
from cornbot.matrix.render import escape_markdown

STOPPED = "Stopped."
_LONGEST_ERROR = 1500


def post_reply(live: LiveSettings, tx: Tx, run: Run) -> None:
    """Queue a run's answer and its list of tool calls. Call it in the run's last transaction."""
    settings = live.current
    if not settings.workspaces or not tool_progress.is_shown(
        settings, sessions.get(tx, run.session)
    ):
        return post_answer(tx, run)
    tool_progress.finish_if_not_shown(tx, run)
    post_answer(tx, run)
    return tool_progress.finish(tx, run)


def post_answer(tx: Tx, run: Run) -> None:
    """Finish the run's reply with the answer, the error, or the notice that it was stopped."""
    reply = replies.get_pending(tx, run.session)
    # After a correction the reply stays pending, and starts over.
    if reply is None or reply.id != run.message_id or reply.stopped == "corrected":
        return
    if reply.stopped or run.status is RunStatus.CANCELLED:
        finish_reply(tx, reply, run.output, STOPPED)
    elif run.status is RunStatus.COMPLETED:
        finish_reply(tx, streaming.split_at_missed_tool_call(tx, reply, run), run.output, None)
    else:
        finish_reply(tx, reply, run.output, escape_markdown((run.error or "")[:_LONGEST_ERROR]))


def finish_reply(tx: Tx, reply: Reply, output: str, notice: str | None) -> None:
    """Queue the reply's final text or notice, and remove its inputs from the queue.

    `notice` is None on success. An empty string means a failure that is not shown. After a failure,
    a draft that is already in the room is updated with the text written so far. After a stop, no
    further text is shown. In both cases the transcript keeps only the text that the room receives.
    """
    session = sessions.get(tx, reply.session)
    has_draft = outbox.count_events(tx, reply.slot) > 0
    if notice == STOPPED or (notice is not None and not has_draft):
        output = output[: outbox.shown_length(tx, reply.id)]
        transcript.cut_answer(tx, reply.session, reply.id, len(output))
    text = output[reply.sealed :].strip("\n")
    if notice is None and not text.strip():
        notice = "Done."
    items = queue.assigned(tx, reply.session, reply.id)
    relation = streaming.reply_relation(session, items)
    if text.strip():
        answer = EventMetadata("answer", reply.inputs, reply=reply.id)
        piece = posting.AnswerSpan(reply.id, len(output.rstrip("\n")))
        posting.post(
            tx,
            session,
            f"{reply.id}.final",
            text,
            answer,
            slot=reply.slot,
            extra=relation,
            piece=piece,
        )
        has_draft = False
    if notice or has_draft:
        metadata = EventMetadata("notice", reply.inputs, reply=reply.id)
        slot = reply.slot if has_draft else None
        posting.post(
            tx,
            session,
            f"{reply.id}.notice",
            notice or STOPPED,
            metadata,
            slot=slot,
            extra=relation,
        )
    queue.remove(tx, items)
    replies.record(tx, reply)
    for item in () if notice is None else items:
        if not transcript.copies_of(tx, item.event_id):
            replies.record_refused(tx, reply, item.event_id, item.sender)
    replies.remove(tx, reply)
