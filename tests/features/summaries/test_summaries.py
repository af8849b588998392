from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cornbot.core.clock import Clock
from cornbot.core.session_types import Entry
from cornbot.core.token_estimates import entry_tokens, shorten_middle, text_tokens
from cornbot.db import sessions, transcript
from cornbot.db.sqlite import SqliteDatabase
from cornbot.feature import EraseRoom, EraseUser
from cornbot.features.summaries import queries
from cornbot.features.summaries.feature import Summaries
from cornbot.features.summaries.summariser import _FEATURE_TOKENS, Summariser, older_turns
from cornbot.sessions import history_window

turns = st.lists(st.tuples(st.integers(1, 3), st.integers(1, 200)), max_size=12)


@given(turns, st.integers(0, 800), st.integers(0, 800))
def test_only_whole_older_turns_are_summarised(shapes, kept, batch):
    entries = [
        Entry("id", role, "word " * words)
        for questions, words in shapes
        for role in ["user"] * questions + ["assistant"]
    ]
    older = older_turns(entries, kept, batch)
    assert bool(older) == (len(shapes) > 1 and sum(map(entry_tokens, entries)) > kept)
    if older:
        assert older[-1].role == "assistant" and len(older) < len(entries)
        one_turn = sum(entry.role == "assistant" for entry in older) == 1
        assert one_turn or sum(map(entry_tokens, older)) <= batch


@given(st.text(), st.integers(1, 60), st.integers(10, 300))
def test_a_text_is_shortened_only_when_it_must_be(unit, repeats, tokens):
    text = unit * repeats
    assert text_tokens(shorten_middle(text, tokens)) <= tokens
    assert (shorten_middle(text, tokens) == text) == (text_tokens(text) <= tokens)


async def test_a_history_is_seldom_read_while_it_is_far_from_full(tmp_path):
    settings = SimpleNamespace(chat=SimpleNamespace(system_prompt=""), personas={})
    summariser = Summariser(SimpleNamespace(settings=SimpleNamespace(current=settings)))
    context = 16_000 + _FEATURE_TOKENS

    def talk(tx):
        sessions.ensure(tx, "key")
        reads = used = 0
        for n in range(100):
            said = [Entry(f"{role}{n}", role, "word " * 20) for role in ("user", "assistant")]
            transcript.append(tx, "key", said)
            used += sum(map(entry_tokens, said))
            if summariser._may_be_full(tx, "key", context):
                assert summariser._count(history_window.read(tx, "key", 16_000)) == used
                reads += 1
        assert used > 6000 and 0 < reads < 6
        transcript.remove(tx, "key", ["user99", "assistant99"])
        transcript.append(tx, "key", [Entry("after-undo", "user", "7" * 6000)])
        assert summariser._may_be_full(tx, "key", context)

    db = await SqliteDatabase.open(tmp_path, Clock())
    try:
        await db.write(talk)
    finally:
        await db.close()


@pytest.mark.parametrize("what", [EraseUser("@kim:x"), EraseRoom("!kim:x")])
async def test_an_erasure_drops_the_summaries_that_may_hold_the_words(tmp_path, cleanup, what):
    def summarise_and_erase(tx):
        for name in ("kim", "lee"):
            sessions.ensure(tx, name, f"!{name}:x")
            transcript.append(tx, name, [Entry(f"${name}", "user", "Hello", f"@{name}:x")])
            queries.store(tx, name, f"{name} said hello", 1)
        Summaries(None).erase(tx, what)
        return [sessions.get(tx, name).summary for name in ("kim", "lee")]

    db = await SqliteDatabase.open(tmp_path, Clock())
    cleanup.push_async_callback(db.close)
    assert await db.write(summarise_and_erase) == [None, "lee said hello"]
