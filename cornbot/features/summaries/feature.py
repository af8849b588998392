"""Replace the old turns of a long conversation with a summary, so that it fits the context."""

from collections.abc import Sequence

from cornbot.app_context import AppContext
from cornbot.core.supervisor import Job
from cornbot.db.interface import Tx
from cornbot.feature import EraseRoom, EraseUser, Erasure, Feature, MessageRef
from cornbot.features.summaries import queries
from cornbot.features.summaries.summariser import Summariser


class Summaries(Feature):
    """A background job that summarises a conversation when it nears its model's limit."""

    def __init__(self, app: AppContext) -> None:
        self._app = app

    def matrix_jobs(self) -> Sequence[Job]:
        return [Summariser(self._app.env).run]

    def erase(self, tx: Tx, what: Erasure) -> Sequence[MessageRef]:
        # For single messages, `transcript.remove` drops the summary that covers them.
        if isinstance(what, EraseUser):
            queries.delete_covering_user(tx, what.user)
        elif isinstance(what, EraseRoom):
            queries.delete_in_room(tx, what.room_id)
        return ()
