"""Make a run request safe to send again, if it names the id of its answer."""

from cornbot.core.ids import MessageId, SessionKey
from cornbot.core.run import AnswerText, Run, RunStatus
from cornbot.core.session import Entry
from cornbot.db import run_log, runs, transcript
from cornbot.db.database import Tx
from cornbot.routes import ApiError

_RUNS_SEARCHED = 100


def prepare_repeat(tx: Tx, key: SessionKey, question: MessageId, answer: MessageId) -> Run | None:
    """Return the run that has completed this request before, or else None.

    If an earlier run was interrupted, its unfinished text is removed so that a new run can go on.
    Raises ApiError if the answer's id belongs to another exchange.
    """
    stored = transcript.find(tx, key, answer) or transcript.find(tx, key, question)
    if stored is None or stored.position is None:
        return None
    newest = [entry.id for entry in transcript.last(tx, key, 2)]
    if newest != [question, answer] and (stored.id == answer or newest[-1] != question):
        raise ApiError(
            409,
            "assistant_id_in_use",
            "This assistant_id belongs to another exchange of the thread. Only the latest"
            " request can be repeated, with the same input; otherwise pick a new id.",
        )
    tries = (run for run in runs.recent(tx, _RUNS_SEARCHED, key) if run.message_id == answer)
    last = next(tries, None)
    if last and last.status is RunStatus.COMPLETED:
        return last
    if last and stored.id == answer and stored.text == last.output:
        _drop_unfinished(tx, stored, last)
    return None


def _drop_unfinished(tx: Tx, answer: Entry, run: Run) -> None:
    """Remove the text of the interrupted step, which the model will write again from its start."""
    output = AnswerText()
    for chunk in run_log.after(tx, run.id, -1):
        output.add(chunk.event_type, chunk.durable, chunk.text)
    if unfinished := output.text.removeprefix(output.settled):
        text = answer.text.removesuffix(unfinished).removesuffix("\n\n")
        transcript.set_text(tx, run.session, answer.id, text)
