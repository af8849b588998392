"""Post a list of sources after an answer that used the web but cites none of them.

The system prompt asks the model to cite, but small models often do not.
"""

import re

from yarl import URL

from cornbot.core import run_event_types
from cornbot.core.ids import Json, derived_id
from cornbot.core.run_types import Run
from cornbot.db import run_log, sessions
from cornbot.db.interface import Tx
from cornbot.features.web.conversation_links import KnownAddresses, find_links, parse_url
from cornbot.matrix import posting

FETCH_URL, WEB_SEARCH = "fetch_url", "web_search"
_URL_LINE = re.compile(r"^URL: (\S+)$", re.MULTILINE)
_SEARCH_RESULTS_LISTED = 3


def is_web_result(event_type: str, payload: Json) -> bool:
    """Whether a stored message is the successful result of a web tool."""
    is_result = event_type == run_event_types.TOOL_RESULT and not payload.get("is_error")
    return is_result and payload.get("name") in (FETCH_URL, WEB_SEARCH)


def addresses_in(result: Json) -> list[URL]:
    """Return the address of a `fetch_url` result's page, or those of a search's results."""
    lines = _URL_LINE.findall(str(result.get("text")))
    # In a `fetch_url` result only the first `URL:` line is ours. Any others are the page's own
    # text.
    lines = lines[:1] if result["name"] == FETCH_URL else lines
    return [url for line in lines if (url := parse_url(line))]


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
