"""The results of some runs, as Markdown tables with a column for each."""

from collections import Counter

from bench.chaos import checker
from bench.chaos.evidence import Kind
from bench.chaos.faults import WEIGHTS


def tables(runs, problems):
    """`runs` holds each run's evidence, and `problems` what the checker found in each."""

    def table(title, rows, columns):
        lines = [[title, *(f"Seed {run.seed}" for run in runs)], ["---"] * (len(runs) + 1)]
        for key, text in rows.items():
            lines.append([text, *(f"{c.get(key, 0):,}" for c in columns)])
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    totals = [
        {
            "actions": len(run.actions),
            "faults": sum(run.faults.values()),
            "problems": len(found),
            "minutes": round(run.seconds / 60),
            **checker.coverage(run),
        }
        for run, found in zip(runs, problems, strict=True)
    ]
    meanings = {kind: f"{kind}: {meaning}" for kind, meaning in checker.KINDS.items()}
    found = [Counter(problem.kind for problem in each) for each in problems]
    done = [Counter(action.kind for action in run.actions) for run in runs]
    return "\n\n".join(
        [
            table("Run", {name: name for name in totals[0]}, totals),
            table("Problem", meanings, found),
            table("Action", {kind: kind.value for kind in Kind}, done),
            table("Fault", {name: name for name in WEIGHTS}, [run.faults for run in runs]),
        ]
    )
