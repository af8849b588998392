"""A child process that extracts a web page's main text, without its menus and advertisements."""

import re
from contextlib import suppress
from urllib.parse import quote, urljoin

import trafilatura
from bs4 import UnicodeDammit

from cornbot.media.child_process import child_main
from cornbot.media.errors import UnreadableError

_NO_TEXT = "It has no text that I can read. It may need JavaScript or a login."


def convert(data: bytes, limit: str) -> bytes:
    """Return the title and the main text as Markdown, cut at `limit` characters.

    `data` has a line with the page's address, a line with the charset that its server named, and
    then the page. The address is not an argument, because `ps` shows those to every user.
    """
    url, charset, page = data.split(b"\n", 2)
    decoded = UnicodeDammit(page, [charset.decode()], is_html=True, user_encodings=["utf-8"])
    tree = trafilatura.load_html(decoded.unicode_markup)
    if tree is None:
        raise UnreadableError(_NO_TEXT)
    title = " ".join((tree.findtext(".//title") or "").split())
    # trafilatura would resolve a relative link against the host alone.
    for link in tree.iterfind(".//a[@href]"):
        with suppress(ValueError):
            target = urljoin(url.decode(), link.attrib["href"].strip())
            link.set("href", quote(target, safe="%/:?#[]@!$&'*+,;=", errors="replace"))
    text = trafilatura.extract(tree, output_format="markdown", include_links=True)
    if not text:
        raise UnreadableError(_NO_TEXT)
    text = re.sub(r"\n{3,}", "\n\n", f"{title}\n\n{text}").strip()
    return text[: int(limit)].encode(errors="replace")


if __name__ == "__main__":
    child_main(convert)
