"""Results as Markdown, ready for the docs, and as JSON with every sample."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness.model import Goal, Result

TIMES = "\N{MULTIPLICATION SIGN}"


def number(value: float) -> str:
    """Three significant digits, which is more than repeats agree on."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}"


def table(result: Result) -> str:
    columns = list(dict.fromkeys(column for row in result.samples.values() for column in row))
    rows = [
        [label, *(_cell(row[column]) if column in row else "" for column in columns)]
        for label, row in result.samples.items()
    ]
    parts = [f"### {result.table.title}", result.table.method]
    parts += [_markdown(["", *columns], rows, "---:")] if rows else []
    parts += [f"Left out: {label}, because {why}." for label, why in result.left_out.items()]
    parts += [f"**Failed**: {label}: {why}" for label, why in result.failed.items()]
    return "\n\n".join(parts)


def goals(results: Sequence[Result]) -> str:
    rows = [
        [goal.text, _target(goal), "" if value is None else _amount(goal, value), _verdict(goal, value)]
        for result in results
        for goal, value in result.verdicts()
    ]
    return "### Goals\n\n" + _markdown(["Measure", "Goal", "Measured", "Verdict"], rows) if rows else ""


def save(setting: str, results: Sequence[Result], path: Path) -> None:
    tables = [
        {
            "suite": result.suite,
            "title": result.table.title,
            "seconds": round(result.seconds, 1),
            "samples": result.samples,
            "medians": result.medians(),
            "goals": [
                {"text": goal.text, "goal": _target(goal), "value": value, "verdict": _verdict(goal, value)}
                for goal, value in result.verdicts()
            ],
            "left_out": result.left_out,
            "failed": result.failed,
        }
        for result in results
    ]
    path.write_text(json.dumps({"setting": setting, "tables": tables}, indent=2) + "\n")
    sections = [setting, goals(results), *map(table, results)]
    path.with_suffix(".md").write_text("\n\n".join(filter(None, sections)) + "\n")


def _cell(samples: list[float]) -> str:
    median = statistics.median(samples)
    if len(samples) == 1 or median == 0:
        return number(median)
    return f"{number(median)} ±{(max(samples) - min(samples)) / 2 / abs(median):.0%}"


def _amount(goal: Goal, value: float) -> str:
    return number(value) + {"x": TIMES, "%": "%"}.get(goal.unit, f" {goal.unit}")


def _target(goal: Goal) -> str:
    bounds = (("at least", goal.at_least), ("at most", goal.at_most))
    return ", ".join(f"{words} {_amount(goal, bound)}" for words, bound in bounds if bound is not None)


def _verdict(goal: Goal, value: float | None) -> str:
    if value is None:
        return "not measured"
    return "met" if goal.is_met_by(value) else "missed"


def _markdown(heading: list[str], rows: list[list[str]], alignment: str = "---") -> str:
    rule = ["---", *[alignment] * (len(heading) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (heading, rule, *rows))
