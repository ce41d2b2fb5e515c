"""`python -m tests.soak`, or `make soak ARGS="..."`."""

import math
import shutil
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import click

from inproc_queue.cli.terminal import print_table
from tests.soak.chaos import soak
from tests.support.postgres import Cluster


@click.command(context_settings={"show_default": True})
@click.option("--database", type=click.Choice(["sqlite", "postgres"]), default="sqlite")
@click.option("--mode", type=click.Choice(["both", "async", "fork"]), default="both")
@click.option("--jobs", type=click.IntRange(1), default=100_000, help="Shared between the modes.")
@click.option("--faults", type=click.IntRange(1), default=200, help="Shared between the modes.")
@click.option("--seed", type=int, default=1, help="Fixes the jobs and the order of the faults.")
@click.option("--seconds", type=click.FloatRange(1), default=600, help="When to give up, for each mode.")
def main(database, mode, jobs, faults, seed, seconds):
    """Enqueue jobs over HTTP to gunicorn while faults land, and check that the queue kept its promises."""
    modes = ["async", "fork"] if mode == "both" else [mode]
    share = {"jobs": math.ceil(jobs / len(modes)), "faults": math.ceil(faults / len(modes))}
    root, reports = Path(tempfile.mkdtemp(prefix="ipq-soak-")), []
    with Cluster() if database == "postgres" else nullcontext() as cluster:
        for name in modes:
            click.echo(f"{name} mode on {database}, seed {seed}: {share['jobs']} jobs, {share['faults']} faults")
            (root / name).mkdir()
            reports.append(soak(root / name, mode=name, seed=seed, seconds=seconds, cluster=cluster, **share))
    faults = sorted({fault for report in reports for fault in report.faults}, key=lambda fault: fault[::-1])
    for heading, rows in {
        "FAULT": [[f"{role}: {name}", *(report.faults[name, role] for report in reports)] for name, role in faults],
        "FIGURE": [[name, *(report.figures[name] for report in reports)] for name in reports[0].figures],
        "VIOLATION": [[name, *(len(report.violations[name]) for report in reports)] for name in reports[0].violations],
    }.items():
        click.echo()
        print_table([heading, *map(str.upper, modes)], rows)
    if problems := {name: report.problems for name, report in zip(modes, reports, strict=True) if report.problems}:
        sys.exit(f"\nFAILED: {problems}\nThe logs and the ledgers are in {root}")
    shutil.rmtree(root)
    click.echo("\nOK")


main()
