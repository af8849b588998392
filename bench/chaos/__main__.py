"""`make chaos`."""

import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import click

from bench import report
from bench.chaos import checker
from bench.chaos.evidence import Evidence
from bench.chaos.run import EVIDENCE_FILE, PROFILES, record_run
from bench.chaos.tables import tables

FULL_RUN = 5000
USUAL_SEEDS = (1, 2, 3)


@click.command()
@click.option(
    "--actions", "--messages", type=click.IntRange(1), default=FULL_RUN, show_default=True
)
@click.option("--faults", type=click.IntRange(0), help="[default: one for every 10 actions]")
@click.option(
    "--seed",
    "seeds",
    type=int,
    multiple=True,
    default=USUAL_SEEDS,
    show_default=True,
    help="Each seed is one run. They run side by side.",
)
@click.option("--homeserver", type=click.Choice(PROFILES), help="[default: each in turn]")
@click.option(
    "--recheck",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Run only the checker, on the folder of earlier runs.",
)
def main(actions, faults, seeds, homeserver, recheck):
    """Act under random faults, then check every outcome. Exits 1 on any problem."""
    folder = recheck or Path(tempfile.mkdtemp(prefix="cornbot-chaos-"))
    if not recheck:
        click.echo(f"The evidence and the logs go to {folder}")
        faults = actions // 10 if faults is None else faults
        run_side_by_side(folder, sorted(set(seeds)), actions, faults, homeserver)
    files = sorted(folder.glob(f"*/{EVIDENCE_FILE}"))
    if not files:
        raise click.ClickException(f"No folder in {folder} holds {EVIDENCE_FILE}.")
    runs = [Evidence.load(file) for file in files]
    problems = [checker.check(run) for run in runs]
    click.echo(results := tables(runs, problems))
    for file, run, found in zip(files, runs, problems, strict=True):
        show_details(run.seed, found)
        if not found and not recheck:
            for server in ("home", "far"):
                shutil.rmtree(file.with_name(server))
    if tuple(run.seed for run in runs) == USUAL_SEEDS and all(map(is_full, runs)):
        report.replace_section(report.DOCS / "performance.md", "chaos", results)
    click.echo(f'To check these runs again: make chaos ARGS="--recheck {folder}"')
    sys.exit(1 if any(problems) else 0)


def run_side_by_side(folder, seeds, actions, faults, homeserver):
    with ProcessPoolExecutor(len(seeds)) as pool:
        runs = {}
        for seed in seeds:
            # Each seed begins under another profile.
            first = seed % len(PROFILES)
            profiles = [homeserver] if homeserver else PROFILES[first:] + PROFILES[:first]
            place = folder / f"seed-{seed}"
            runs[pool.submit(record_run, place, seed, actions, faults, profiles)] = seed
        for run in as_completed(runs):
            # Report a failure at once. It is raised below, only after the other runs have ended.
            if error := run.exception():
                click.echo(f"Seed {runs[run]} could not be run: {error}", err=True)
        for run in runs:
            run.result()


def is_full(run):
    return run.planned == (FULL_RUN, FULL_RUN // 10) and len(run.profiles) == len(PROFILES)


def show_details(seed, problems):
    for kind in checker.KINDS:
        for problem in [problem for problem in problems if problem.kind == kind][:5]:
            click.echo(f"Seed {seed}, {kind}: {problem.detail[:1600]}")


if __name__ == "__main__":
    main()
