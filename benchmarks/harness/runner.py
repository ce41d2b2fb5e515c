"""Runs each table's cases in turn, round after round, so that a slow minute is shared by all of them."""

import argparse
import importlib
import sys
import time
from contextlib import ExitStack

from benchmarks.harness import chart, machine, report
from benchmarks.harness.environment import ROOT
from benchmarks.harness.model import Case, Result, Table
from benchmarks.harness.services import Services, obstacle
from benchmarks.harness.trial import TrialFailed, run_trial
from benchmarks.suites import CHARTED


def run(options: argparse.Namespace) -> int:
    """The exit status is 1 if a case failed. A missed goal is reported, but is not an error."""
    setting = machine.describe(options.quick)
    print(setting, end="\n\n", flush=True)
    results: list[Result] = []
    with Services() as services:
        for suite in options.suites:
            for table in importlib.import_module(f"benchmarks.suites.{suite}").TABLES:
                result = _run_table(suite, table, services, options)
                if result.samples or result.left_out or result.failed:
                    results.append(result)
                    print(report.table(result), end="\n\n", flush=True)
                    report.save(setting, results, options.output)
    print(report.goals(results), flush=True)
    _say(f"\nTook {sum(result.seconds for result in results):.0f} s. Results: {options.output}")
    _draw(results, options)
    return int(any(result.failed for result in results))


def _run_table(suite: str, table: Table, services: Services, options: argparse.Namespace) -> Result:
    result, began = Result(suite, table), time.monotonic()
    cases = [case for case in table.cases if _is_chosen(case, options)]
    result.left_out = {case.label: why for case in cases if (why := obstacle(case.system))}
    rounds = options.repeat or (1 if options.quick else table.repeat)
    prepared: dict[str, str] = {}

    def run_case(case: Case, kept: ExitStack) -> str:
        if case.prepare and case.label not in prepared:
            url = prepared[case.label] = kept.enter_context(services.database(case.system))
            result.add(case.label, run_trial(case.prepare, case.system, url, options.quick))
        with ExitStack() as fresh:
            url = prepared.get(case.label) or fresh.enter_context(services.database(case.system))
            figures = run_trial(case.measure, case.system, url, options.quick)
        result.add(case.label, figures)
        return "; ".join(f"{column} {report.number(value)}" for column, value in figures.items())

    with ExitStack() as kept:
        for round_number in range(1, rounds + 1):
            for case in cases:
                if case.label in result.left_out or case.label in result.failed:
                    continue
                _say(f"[{suite} {round_number}/{rounds}] {case.label}: ", end="")
                case_began = time.monotonic()
                try:
                    _say(f"{run_case(case, kept)} ({time.monotonic() - case_began:.1f} s)")
                except TrialFailed as failure:
                    _say(f"FAILED\n{failure}")
                    result.failed[case.label] = str(failure).splitlines()[-1]
                    result.samples.pop(case.label, None)
    result.seconds = time.monotonic() - began
    return result


def _is_chosen(case: Case, options: argparse.Namespace) -> bool:
    by_system = not options.only or case.system.name in options.only
    return by_system and options.case.lower() in case.label.lower()


def _draw(results: list[Result], options: argparse.Namespace) -> None:
    """A partial or quick run never replaces the chart in the docs unasked."""
    complete = (
        set(CHARTED) <= set(options.suites)
        and not (options.quick or options.only or options.case)
        and not any(result.failed or result.left_out for result in results if result.table.panels)
    )
    if path := options.chart or (complete and ROOT / "docs" / "benchmarks.svg"):
        path.write_text(chart.draw(results))
        _say(f"Chart: {path}")


def _say(text: str, end: str = "\n") -> None:
    print(text, end=end, file=sys.stderr, flush=True)
