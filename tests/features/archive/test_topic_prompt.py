import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cornbot.features.archive.topic_prompt import UNSORTED, TopicChoice, parse_answer


def test_the_answer_is_found_inside_prose_and_fences():
    answer = (
        'Sure {x}!\n```json\n{"topic": " Travel ", "confidence": "0.7", "summary": "A\\nB"}\n```'
    )
    assert parse_answer(answer, 0.7) == TopicChoice("Travel", "A B")


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "Travel",
        '{"a":' * 3000,
        '{"topic": "Travel"}',
        '{"topic": "Travel", "confidence": 0.69}',
        '{"topic": "Travel", "confidence": NaN}',
        '{"topic": "Travel", "confidence": true}',
        '{"topic": "Travel", "confidence": 7}',
        '{"topic": ["Travel"], "confidence": 1}',
        '{"topic": "two\\nlines", "confidence": 1}',
        '{"topic": "???", "confidence": 1}',
        json.dumps({"topic": "long " * 40, "confidence": 1}),
    ],
    ids=lambda answer: answer[:40],
)
def test_rubbish_and_doubt_are_unsorted(answer):
    assert parse_answer(answer, 0.7).topic == UNSORTED


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.text(), st.floats() | st.text() | st.none(), st.text())
def test_any_answer_gives_a_name_fit_for_a_room(topic, confidence, summary):
    chosen = parse_answer(
        json.dumps({"topic": topic, "confidence": confidence, "summary": summary}), 0
    )
    assert chosen.topic.isprintable() and 0 < len(chosen.topic) <= 60
    assert chosen.summary.isprintable()
