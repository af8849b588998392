"""Makes a request that names its answer's id safe to send again."""

from cornbot.core.ids import MessageId, SessionKey
from cornbot.core.run import AnswerText, Run, RunStatus
from cornbot.core.session import Entry
from cornbot.db import run_log, runs, transcript
from cornbot.db.database import Tx
from cornbot.routes import ApiError

_RUNS_SEARCHED = 100


def admit(tx: Tx, key: SessionKey, question: MessageId, answer: MessageId) -> Run | None:
    """The run that has already answered the request. Without one, readies the thread for it."""
    begun = transcript.find(tx, key, answer) or transcript.find(tx, key, question)
    if begun is None or begun.position is None:
        return None
    newest = [entry.id for entry in transcript.last(tx, key, 2)]
    if newest != [question, answer] and (begun.id == answer or newest[-1] != question):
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
    if last and begun.id == answer and begun.text == last.output:
        _drop_unfinished(tx, begun, last)
    return None


def _drop_unfinished(tx: Tx, answer: Entry, run: Run) -> None:
    """The step that was cut is written again from its start, so its first words must go."""
    said = AnswerText()
    for chunk in run_log.after(tx, run.id, -1):
        said.add(chunk.event_type, chunk.durable, chunk.text)
    if unfinished := said.text.removeprefix(said.settled):
        text = answer.text.removesuffix(unfinished).removesuffix("\n\n")
        transcript.set_text(tx, run.session, answer.id, text)
