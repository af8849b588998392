"""Post a list of sources after an answer that used the web but cites none of them.

The system prompt asks the model to cite, but small models often do not.
"""

from cornbot.core.ids import derived_id
from cornbot.core.run_types import Run
from cornbot.db import run_log, sessions
from cornbot.db.interface import Tx
from cornbot.features.web.conversation_links import KnownAddresses, find_links
from cornbot.features.web.stored_tool_results import (
    FETCH_URL,
    WEB_SEARCH,
    addresses_in,
    is_web_result,
)
from cornbot.matrix import posting

_SEARCH_RESULTS_LISTED = 3


def post_missing_sources(tx: Tx, run: Run) -> None:
    """Post the pages that the run opened, or else the best results of its searches."""
    events = run_log.tool_events(tx, run.session, run.message_id)
    results = [payload for kind, payload in events if is_web_result(kind, payload)]
    opened = [url for each in results if each["name"] == FETCH_URL for url in addresses_in(each)]
    found = [url for each in results if each["name"] == WEB_SEARCH for url in addresses_in(each)]
    if not (opened or found):
        return
    given = KnownAddresses()
    given.add_given(opened + found)
    if any(given.find(str(url)) for url in find_links(run.output)):
        return
    title = "Sources" if opened else "The search found"
    listed = dict.fromkeys(opened or found[:_SEARCH_RESULTS_LISTED])
    text = "\n".join([f"{title}:", *(f"- <{url}>" for url in listed)])
    posting.notify(tx, sessions.get(tx, run.session), derived_id("sources", run.id), text)
