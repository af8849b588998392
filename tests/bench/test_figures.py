"""The benchmark's arithmetic, its page, and a small run of its rows."""

from xml.etree import ElementTree

import pytest

from bench import report
from bench.figures import compare, p95
from bench.rows import ROWS


def test_a_ratio_lies_within_its_spread_and_is_judged_by_its_goal():
    figure = compare("Slow", [18, 20, 22, 19, 21], "floor", [9, 10, 11, 10, 10], goal=1.5)

    assert figure.ratio == 2
    assert 18 / 11 <= figure.low < 2 < figure.high <= 22 / 9
    assert "**missed**" in report.line(figure)
    assert p95(range(1, 101)) == 95


def test_measuring_one_row_again_keeps_the_others_and_the_prose(tmp_path):
    page, results = tmp_path / "performance.md", tmp_path / "results.json"
    page.write_text((report.DOCS / "performance.md").read_text())

    for row, name, value in [("b", "B < C", 3), ("a", "Old", 1), ("a", "New", 2)]:
        figures = [compare(name, [value], "floor", [2], goal=1)]
        report.publish({row: figures}, ["a", "b"], tmp_path, results)

    text = page.read_text()
    assert "| Old |" not in text
    assert text.index("| New | 2.0 ms") < text.index("| B < C | 3.0 ms") < text.index("### Method")
    assert "B < C" in list(ElementTree.parse(tmp_path / "performance.svg").getroot().itertext())


@pytest.mark.parametrize(("row", "figures"), [("latency", 4), ("startup", 1)])
async def test_a_row_still_runs_against_the_product(testbed, row, figures):
    measured = [figure async for figure in ROWS[row](testbed, 0.02)]

    assert len(measured) == figures
    assert all(figure.value > 0 and figure.baseline > 0 for figure in measured)
