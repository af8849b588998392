"""Find the web addresses in a text, and keep track of those that the model may open.

A model could leak a secret by putting it in an address that it opens. So the model may not make
addresses up: it can only choose among those that a person typed, or that came from a page or a
search.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from yarl import URL

from cornbot.chat.attachment_label_parsing import typed_text
from cornbot.config.access import may_chat, may_use
from cornbot.config.settings import Settings
from cornbot.core.ids import RoomId
from cornbot.core.session_types import Entry

MAX_URL_CHARS = 2000
# Links are searched for on the event loop, and a hostile page could hold tens of thousands.
_MAX_LINKS = 1000
# Chinese and Japanese put no space between an address and the punctuation after it.
_URL_CHAR = r"[^\s<>\"`|“”«»\u3000-\u303f\uff01-\uff20]"
_LINK = re.compile(
    rf"(?:https?://|(?<![a-z0-9@./-])www\.){_URL_CHAR}{{1,{MAX_URL_CHARS}}}", re.IGNORECASE
)
_BARE_HOST = re.compile(
    rf"(?<![\w@./:-])(?:[a-z0-9-]{{1,63}}\.){{1,8}}[a-z]{{2,24}}(?![\w@-])"
    rf"(?:/{_URL_CHAR}{{0,{MAX_URL_CHARS}}})?",
    re.IGNORECASE,
)
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]+`", re.DOTALL)
_BRACKET = re.compile(r"[][()]")


@dataclass(frozen=True, slots=True)
class Address:
    """An address that may be opened."""

    url: URL
    is_typed: bool
    """Whether a person typed it. Only then does `web.allow_private` apply."""


def parse_url(text: str, base: URL | None = None) -> URL | None:
    """Return an http or https address without its fragment, or None if the text is not one."""
    if len(text) > MAX_URL_CHARS:
        return None
    try:
        url = base.join(URL(text)) if base else URL(text if "://" in text else f"https://{text}")
        is_valid = url.scheme in ("http", "https") and url.host and url.port
        return url.with_fragment(None) if is_valid else None
    except ValueError:
        return None


def find_links(text: str) -> list[URL]:
    """Return the addresses that begin with `http://`, `https://` or `www.`, each once."""
    return list(dict.fromkeys(_find(_LINK, text)))


def links_to_read(text: str) -> list[URL]:
    """Return the links in a message that are read automatically.

    An address in code is usually an example, and a matrix.to link is a mention.
    """
    return [url for url in find_links(_CODE.sub(" ", text)) if url.host != "matrix.to"]


def text_typed_in(entry: Entry, settings: Settings, room: RoomId) -> str:
    """Return what a person who may use the web typed in a message, or an empty string.

    Quotations and the text of attachments do not count as typed. Nor does a scheduled prompt, which
    has no event and was written by the model.
    """
    sender, web = entry.sender, settings.web
    if entry.role != "user" or not (entry.event_id and sender and web):
        return ""
    is_allowed = may_chat(settings.access, sender, room) and may_use(web, sender, room)
    return typed_text(entry.text) if is_allowed else ""


class KnownAddresses:
    """The addresses that the model may open in one turn."""

    def __init__(self) -> None:
        self._addresses: dict[tuple[str, str], Address] = {}

    def add_typed(self, text: str) -> None:
        """Add the addresses in text that a person typed, including bare ones like `example.org`."""
        for url in (*_find(_BARE_HOST, _LINK.sub(" ", text)), *find_links(text)):
            self._addresses[_key(url)] = Address(url, is_typed=True)

    def add_given(self, urls: Iterable[URL]) -> None:
        """Add addresses from a page or a search."""
        for url in urls:
            self._addresses.setdefault(_key(url), Address(url, is_typed=False))

    def find(self, text: str) -> Address | None:
        """Return the known address that matches what the model wrote, or None.

        The caller must open the returned address, never the model's own spelling of it.
        """
        url = parse_url(text.strip())
        return self._addresses.get(_key(url)) if url else None


def _key(url: URL) -> tuple[str, str]:
    """Return a key that ignores the scheme, `www.` and a final slash, which models often change."""
    host = (url.host_port_subcomponent or "").removeprefix("www.")
    return host, f"{url.path.rstrip('/')}?{url.query_string}"


def _find(pattern: re.Pattern[str], text: str) -> Iterator[URL]:
    position = 0
    for _ in range(_MAX_LINKS):
        if not (match := pattern.search(text, position)):
            return
        # What follows a closing bracket may be another link, as in `[a](https://…),[b](https://…)`.
        found = _before_unmatched_bracket(match[0])
        position = match.start() + len(found)
        if url := parse_url(found.rstrip(".,;:!?'*~’…")):
            yield url


def _before_unmatched_bracket(text: str) -> str:
    depth = 0
    for bracket in _BRACKET.finditer(text):
        depth += 1 if bracket[0] in "([" else -1
        if depth < 0:
            return text[: bracket.start()]
    return text
