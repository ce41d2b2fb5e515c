"""What a suite is made of: tables of cases, and goals judged on their medians."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from benchmarks.systems import System

if TYPE_CHECKING:
    from benchmarks.harness.trial import Trial

Figures = dict[str, float]  # column heading -> value
Medians = dict[str, Figures]  # row label -> its figures


@dataclass(frozen=True)
class Case:
    """One row. Each run of `measure` gets a new process and an empty database.

    With `prepare`, all runs share the database that it filled instead, and its figures join the row.
    """

    label: str
    system: System
    measure: Callable[[Trial], Figures]
    prepare: Callable[[Trial], Figures] | None = None


@dataclass(frozen=True)
class Goal:
    text: str
    value: Callable[[Medians], float]
    at_least: float | None = None
    at_most: float | None = None
    unit: str = "x"

    def is_met_by(self, value: float) -> bool:
        too_low = self.at_least is not None and value < self.at_least
        too_high = self.at_most is not None and value > self.at_most
        return not (too_low or too_high)


@dataclass(frozen=True)
class Panel:
    """A column that appears in the chart."""

    column: str
    title: str


@dataclass(frozen=True)
class Table:
    title: str
    method: str
    cases: Sequence[Case]
    goals: Sequence[Goal] = ()
    panels: Sequence[Panel] = ()
    repeat: int = 1


@dataclass
class Result:
    suite: str
    table: Table
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    seconds: float = 0.0

    def add(self, label: str, figures: Figures) -> None:
        for column, value in figures.items():
            self.samples.setdefault(label, {}).setdefault(column, []).append(value)

    def medians(self) -> Medians:
        return {
            label: {column: statistics.median(values) for column, values in row.items()}
            for label, row in self.samples.items()
        }

    def verdicts(self) -> list[tuple[Goal, float | None]]:
        """Each goal with its measured value, or None if a row that it needs is absent."""
        medians = self.medians()
        verdicts: list[tuple[Goal, float | None]] = []
        for goal in self.table.goals:
            try:
                verdicts.append((goal, goal.value(medians)))
            except (KeyError, ZeroDivisionError):
                verdicts.append((goal, None))
        return verdicts


def figure(column: str, label: str) -> Callable[[Medians], float]:
    return lambda medians: medians[label][column]


def ratio(column: str, label: str, other: str) -> Callable[[Medians], float]:
    return lambda medians: medians[label][column] / medians[other][column]


def difference(column: str, label: str, other: str) -> Callable[[Medians], float]:
    return lambda medians: medians[label][column] - medians[other][column]
