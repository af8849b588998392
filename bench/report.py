"""Puts the figures into docs/performance.md, as a table and a chart."""

import html
import json
import os
import platform
import re
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from bench.figures import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"
# Kept so that one row can be measured again without the others.
RESULTS = Path(__file__).with_name("results.json")


def publish(measured, order, docs=DOCS, results=RESULTS):
    """Replace the rows in `measured`, and keep the others if they came from this machine."""
    kept = json.loads(results.read_text()) if results.exists() else {}
    rows = kept["rows"] if kept.get("machine") == machine() else {}
    rows |= {row: [_rounded(figure) for figure in figures] for row, figures in measured.items()}
    rows = {row: rows[row] for row in order if row in rows}
    results.write_text(json.dumps({"machine": machine(), "rows": rows}, indent=1) + "\n")
    figures = [Figure(**figure) for row in rows.values() for figure in row]
    (docs / "performance.svg").write_text(chart([f for f in figures if f.goal]), encoding="utf-8")
    body = "![Each figure as a share of what its goal allows](performance.svg)\n\n"
    body += f"{table(figures)}\n\nMeasured on {machine()}."
    replace_section(docs / "performance.md", "bench", body)


def replace_section(page, name, body):
    start, end = f"<!-- written by make {name} -->", f"<!-- end of make {name} -->"
    before, _, rest = page.read_text(encoding="utf-8").partition(start)
    page.write_text(f"{before}{start}\n{body}\n{end}{rest.partition(end)[2]}", encoding="utf-8")


def machine():
    named = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return (
        f"{len(os.sched_getaffinity(0))} cores of {named[1] if named else platform.machine()},"
        f" {platform.system()}, Python {platform.python_version()},"
        f" Synapse {version('matrix-synapse')} on SQLite"
    )


def table(figures):
    head = "| Measure | cornbot | Baseline | Ratio | Spread | Goal | Samples |\n" + "|---" * 7 + "|"
    return "\n".join([head, *map(line, figures)])


def line(figure):
    digits = 3 if figure.goal and figure.goal < 1.1 else 2
    verdict = f"≤ {figure.goal:g}, {'met' if figure.met else '**missed**'}" if figure.goal else ""
    spread = f"{figure.low:.{digits}f}–{figure.high:.{digits}f}" if figure.samples > 1 else ""
    cells = [
        figure.name,
        _amount(figure.value, figure.unit),
        f"{_amount(figure.baseline, figure.unit)} ({figure.against})",
        f"**{figure.ratio:.{digits}f}**",
        spread,
        verdict,
        str(figure.samples),
    ]
    return "| " + " | ".join(cells) + " |"


def chart(figures):
    """One bar for each figure, scaled so that every goal falls on the same line."""
    left, unit, row, top, longest = 350, 220, 22, 34, 1.6
    height = top + row * len(figures) + 10

    def x(ratio, figure):
        return round(left + unit * min(ratio / figure.goal, longest), 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 830 {height}" width="830"'
        ' font-family="sans-serif" font-size="12" fill="#222">',
        f'<rect width="830" height="{height}" fill="#fff"/>',
    ]
    for index, figure in enumerate(figures):
        y, colour = top + row * index, "#4a9460" if figure.met else "#d0793a"
        parts += [
            f'<text x="{left - 8}" y="{y + 12}" text-anchor="end">'
            f"{html.escape(figure.name)}</text>",
            f'<path d="M{left} {y + 8}H{x(figure.ratio, figure)}" stroke="{colour}"'
            ' stroke-width="15"/>',
            f'<path d="M{x(figure.low, figure)} {y + 8}H{x(figure.high, figure)}" stroke="#222"/>',
            f'<text x="{left + unit * longest + 10:g}" y="{y + 12}">{figure.ratio:.3g}×,'
            f" goal {figure.goal:g}×</text>",
        ]
    parts += [
        f'<path d="M{left + unit} {top - 8}V{height - 8}" stroke="#222" stroke-dasharray="4 3"/>',
        f'<text x="{left + unit}" y="{top - 14}" text-anchor="middle">'
        "goal (shorter is better)</text>",
    ]
    return "\n".join([*parts, "</svg>\n"])


def _amount(value, unit):
    return f"{value:,.{0 if value >= 1000 else 1}f} {unit}"


def _rounded(figure):
    return {k: round(v, 4) if isinstance(v, float) else v for k, v in asdict(figure).items()}
