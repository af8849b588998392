"""The names of the web tools, and reading their stored results back."""

import re
from collections.abc import Iterator, Sequence

from yarl import URL

from cornbot.core import run_event_types
from cornbot.core.ids import Json
from cornbot.core.session_types import Entry
from cornbot.features.web.conversation_links import parse_url

FETCH_URL, WEB_SEARCH = "fetch_url", "web_search"
_URL_LINE = re.compile(r"^URL: (\S+)$", re.MULTILINE)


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


def web_results(entries: Sequence[Entry]) -> Iterator[Json]:
    """Yield the payloads of the web tools' successful results in these answers."""
    for entry in entries:
        for record in entry.records:
            if is_web_result(record.event_type, record.payload):
                yield record.payload
