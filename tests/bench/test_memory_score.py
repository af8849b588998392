import gzip
import json

import click
import pytest

from bench import memory

MESSAGES = [{"id": word, "speaker": "Kim", "text": f"I like {word}"} for word in ("tea", "figs")]


def history(name, *evidence):
    conversations = [{"started": "2023-05-08T13:56:00", "messages": MESSAGES}]
    questions = [{"question": "What does Kim like?", "evidence": each} for each in evidence]
    return {"name": name, "conversations": conversations, "questions": questions}


def test_only_whole_evidence_counts_and_every_question_weighs_the_same(tmp_path):
    data = [history("a", ["tea", "figs"]), history("b", ["tea"], ["tea"], ["tea"])]
    (path := tmp_path / "data.json.gz").write_bytes(gzip.compress(json.dumps(data).encode()))
    histories = memory.load(path)
    scores = [
        [memory.score(q, "I like tea. I like fi…") for q in h["questions"]] for h in histories
    ]
    assert memory.table(histories, {"words": scores}).splitlines()[2:] == [
        "| a | 1 | 50.0 |",
        "| b | 3 | 100.0 |",
        "| All | 4 | 87.5 |",
    ]


def test_evidence_that_names_no_message_is_refused(tmp_path):
    (path := tmp_path / "data.json").write_text(json.dumps([history("a", ["cake"])]))
    with pytest.raises(click.ClickException, match="cake"):
        memory.load(path)
