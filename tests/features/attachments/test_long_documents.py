import re
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cornbot.core.session_types import Entry
from cornbot.core.token_estimates import text_tokens
from cornbot.db import sessions
from cornbot.feature import EraseMessages, EraseRoom, EraseUser, MessageRef
from cornbot.features.attachments import long_document_queries
from cornbot.features.attachments.long_document_queries import Document
from cornbot.features.attachments.read_document_tool import read_part
from tests.db.conftest import db, open_db

__all__ = ["db", "open_db"]


@given(st.text(min_size=1, max_size=300), st.integers(10, 60))
def test_following_the_parts_reads_every_character_once(text, tokens):
    parts, start = [], 0
    while start is not None:
        heading, _, part = read_part(text, start, "", tokens).text.partition("\n")
        assert part and text_tokens(part) <= tokens
        parts.append(part)
        following = re.search(r"start=(\d+)", heading)
        start = int(following[1]) if following else None
    assert "".join(parts) == text


def test_a_search_ignores_case_and_line_breaks_and_says_when_it_fails():
    text = "x" * 5000 + " Notice\nperiod (3 months)"
    assert read_part(text, 0, "notice period (3", 100).text.endswith("(3 months)")
    assert "do not occur" in read_part(text, 5010, "notice", 100).text
    assert read_part(text, 10**30, "", 100).is_error


@pytest.mark.parametrize(
    "what",
    [EraseMessages("!a", ["$a"], []), EraseUser("@a:x"), EraseRoom("!a")],
    ids=["message", "user", "room"],
)
async def test_a_document_is_erased_with_the_answers_that_read_it(db, what):
    def erase_one_of_two(tx):
        for name in "ab":
            sessions.ensure(tx, f"!{name}", f"!{name}")
            session = sessions.get(tx, f"!{name}")
            entry = Entry(f"${name}", "user", "", f"@{name}:x", event_id=f"${name}")
            long_document_queries.store(tx, session, entry, Document("lease.txt", f"Text {name}"))
            turn = SimpleNamespace(session=session, message_id=f"msg_{name}", inputs=[entry])
            assert list(long_document_queries.readable_documents(tx, turn)) == ["lease.txt"]
            assert long_document_queries.read_text(tx, turn, entry.id) == f"Text {name}"
        derived = long_document_queries.erase(tx, what)
        long_document_queries.prune(tx)
        return (
            derived,
            long_document_queries.export(tx, "@a:x"),
            long_document_queries.export(tx, "@b:x"),
        )

    kept = [{"room": "!b", "name": "lease.txt", "text": "Text b"}]
    assert await db.write(erase_one_of_two) == ([MessageRef("!a", "msg_a")], [], kept)
