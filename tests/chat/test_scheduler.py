"""Which waiting messages share a turn."""

from hypothesis import given
from hypothesis import strategies as st

from cornbot.chat.scheduler import batch
from cornbot.db.queue import ItemKind, QueuedMessage

kinds = st.sampled_from([ItemKind.QUESTION] * 6 + list(ItemKind))


@given(st.integers(0, 5000), st.lists(st.tuples(kinds, st.integers(0, 900)), max_size=80))
def test_a_batch_ends_on_a_question_and_never_passes_a_command(first, rest):
    waiting = [
        QueuedMessage("!r", f"${number}", kind, "@kim:x", "x" * size)
        for number, (kind, size) in enumerate([(ItemKind.QUESTION, first), *rest])
    ]
    taken = batch(waiting)
    assert taken == waiting[: len(taken)]
    assert taken[-1].kind is ItemKind.QUESTION
    assert {item.kind for item in taken} <= {ItemKind.QUESTION, ItemKind.CONTEXT}
    assert len(taken) == 1 or sum(len(item.text) for item in taken) <= 4000


def test_a_long_backlog_is_answered_thirty_at_a_time():
    assert (
        len(
            batch(
                [QueuedMessage("!r", f"${n}", ItemKind.QUESTION, "@kim:x", "Hi") for n in range(99)]
            )
        )
        == 30
    )


def test_where_rights_are_personal_a_turn_answers_one_person():
    asked = [
        QueuedMessage("!r", f"${n}", ItemKind.QUESTION, who, "Hi") for n, who in enumerate("aaba")
    ]
    assert (len(batch(asked)), len(batch(asked, one_sender=True))) == (4, 2)
