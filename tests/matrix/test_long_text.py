"""A long text as a bounded number of events."""

from hypothesis import given, settings
from hypothesis import strategies as st

from cornbot.db.outbox import Outgoing
from cornbot.matrix import event_metadata, long_text


@settings(max_examples=12)
@given(
    opening=st.sampled_from(["", "```py\n", "- item\n  "]),
    separator=st.sampled_from([" ", "\n", "\n\n"]),
    count=st.sampled_from([1, 90, 400, 1200]),
    start=st.integers(0, 50),
)
def test_each_word_is_in_the_one_event_that_claims_it(opening, separator, count, start):
    words = [f"w{number}{'x' * 200}" for number in range(count)]
    text = opening + separator.join(words)
    content = {"msgtype": "m.text", event_metadata.KEY: {"kind": "answer"}}
    queued = Outgoing("txn", "!room", content, markdown=text, answer_end=start + len(text))
    events = long_text.expand(queued)

    assert sum(not long_text.is_file(event) for event in events) <= long_text.MAX_MESSAGES
    assert len({event.txn_id for event in events}) == len(events)
    shown = []
    for event in events:
        shown += [w for w in (event.markdown or event.content["body"]).split() if w[0] == "w"]
        assert shown == [w for w in text[: event.answer_end - start].split() if w[0] == "w"]
    assert shown == words
