"""`make chaos`."""

import asyncio
import shutil
import sys
import tempfile
import time
from collections import Counter

import click

from bench.chaos.checker import KINDS
from bench.chaos.run import Chaos
from bench.stage import BrokenBot, staged


@click.command()
@click.option("--messages", type=click.IntRange(1), default=2000, show_default=True)
@click.option("--faults", type=click.IntRange(0), help="[default: one for every 8 messages]")
@click.option("--seed", type=int, default=1, show_default=True)
@click.option("--broken", is_flag=True, help="Check a bot broken on purpose, with no faults.")
def main(messages, faults, seed, broken):
    """Send messages under random faults, then check every answer. Exits 1 on any problem."""
    folder, began = tempfile.mkdtemp(prefix="cornbot-chaos-"), time.monotonic()
    print(f"Seed {seed}. Logs and state are in {folder}, and stay there if anything is wrong.")

    async def run():
        async with staged(folder) as stage:
            if broken:
                chaos = Chaos(stage, seed=seed, kind=BrokenBot)
                return await chaos.run(min(messages, 100), 0)
            chaos = Chaos(stage, seed=seed, tell=click.echo)
            return await chaos.run(messages, messages // 8 if faults is None else faults)

    outcome = asyncio.run(run())
    report(outcome, time.monotonic() - began)
    if outcome.problems or outcome.crashes:
        sys.exit(1)
    shutil.rmtree(folder)


def report(outcome, seconds):
    print(f"\n{outcome.messages} messages under {outcome.faults.total()} faults in {seconds:.0f} s")
    for name, count in sorted(outcome.faults.items()):
        print(f"{count:6}  {name}")
    print("\nProblems")
    found = Counter(problem.kind for problem in outcome.problems)
    for kind, meaning in KINDS.items():
        print(f"{found[kind]:6}  {kind}: {meaning}")
        for problem in [problem for problem in outcome.problems if problem.kind == kind][:5]:
            print(f"          {problem.detail[:300]}")
    print(f"{len(outcome.crashes):6}  crashes: the bot exited unasked, or badly after SIGTERM")
    for log in outcome.crashes[:3]:
        print(log)
    if outcome.notices:
        print("\nNotices that the bot left")
        for text, count in outcome.notices.most_common(10):
            print(f"{count:6}  {text}")


main()
