"""`make chaos`."""

import asyncio
import shutil
import sys
import tempfile
import time
from collections import Counter

import click

from bench import report
from bench.chaos.checker import KINDS
from bench.chaos.faults import WEIGHTS
from bench.chaos.run import Chaos
from bench.testbed import BrokenBot, start_testbed
from tests.support.homeservers import IMITATIONS

FULL_RUN = 2000
USUAL_SEED = 1


@click.command()
@click.option("--messages", type=click.IntRange(1), default=FULL_RUN, show_default=True)
@click.option("--faults", type=click.IntRange(0), help="[default: one for every 8 messages]")
@click.option("--seed", type=int, default=USUAL_SEED, show_default=True)
@click.option("--broken", is_flag=True, help="Check a bot broken on purpose, with no faults.")
@click.option("--homeserver", type=click.Choice(list(IMITATIONS)), help="Imitate this server.")
def main(messages, faults, seed, broken, homeserver):
    """Send messages under random faults, then check every answer. Exits 1 on any problem."""
    folder, began = tempfile.mkdtemp(prefix="cornbot-chaos-"), time.monotonic()
    print(f"Seed {seed}. Logs and state are in {folder}, and stay there if anything is wrong.")

    async def run():
        async with start_testbed(folder) as testbed:
            if broken:
                chaos = Chaos(testbed, seed=seed, kind=BrokenBot)
                return await chaos.run(min(messages, 100), 0)
            chaos = Chaos(testbed, seed=seed, imitated=homeserver, tell=click.echo)
            return await chaos.run(messages, messages // 8 if faults is None else faults)

    outcome = asyncio.run(run())
    print(f"\n{summary(outcome, seed)}\n\nTook {time.monotonic() - began:.0f} s")
    show_details(outcome)
    if (messages, faults, seed, broken, homeserver) == (FULL_RUN, None, USUAL_SEED, False, None):
        report.replace_section(report.DOCS / "performance.md", "chaos", summary(outcome, seed))
    if outcome.problems or outcome.crashes:
        sys.exit(1)
    shutil.rmtree(folder)


def summary(outcome, seed):
    found = Counter(problem.kind for problem in outcome.problems)
    lines = [
        f"**{outcome.messages:,} messages under {outcome.faults.total()} faults**, seed {seed}.",
        "\n| Problem | Found |\n|---|---|",
        *(f"| {kind.capitalize()}: {meaning} | {found[kind]} |" for kind, meaning in KINDS.items()),
        f"| Crashed: the bot exited unasked, or badly after SIGTERM | {len(outcome.crashes)} |",
        "\n| Fault | Times |\n|---|---|",
        *(f"| {name} | {outcome.faults[name]} |" for name in WEIGHTS),
    ]
    return "\n".join(lines)


def show_details(outcome):
    for kind in KINDS:
        for problem in [problem for problem in outcome.problems if problem.kind == kind][:5]:
            print(f"{kind}: {problem.detail[:300]}")
    for log in outcome.crashes[:3]:
        print(f"crashed:\n{log}")
    for text, count in outcome.notices.most_common(10):
        print(f"notice, {count} times: {text}")


main()
