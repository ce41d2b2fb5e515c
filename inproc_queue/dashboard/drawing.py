"""The geometry of the charts, and of a flow's picture."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter

from ..manage.activity import Period
from ..manage.flow import Flow, Node

BOX_WIDTH, BOX_HEIGHT = 176, 46
COLUMN, ROW = BOX_WIDTH + 56, BOX_HEIGHT + 14
MARGIN = 3


@dataclass(frozen=True)
class Bar:
    title: str
    parts: list[tuple[str, float, float]]
    """Each series' name, top and height, in hundredths of the chart."""


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    top: str
    middle: str
    is_empty: bool


def chart(periods: Sequence[Period], series: Mapping[str, str], show: Callable[[float], str]) -> Chart:
    """`series` maps fields of a period to their labels, in the order that they are stacked."""
    highest = max(sum(getattr(period, name) for name in series) for period in periods)
    top = _round_up(highest, whole=isinstance(highest, int))
    bars = []
    for period in periods:
        values, parts, floor = {name: getattr(period, name) for name in series}, [], 100.0
        for name, value in values.items():
            if value:
                height = max(1.0, 100 * value / top)
                floor -= height
                parts.append((name, round(floor, 1), round(height, 1)))
        said = ", ".join(f"{show(value)} {series[name]}" for name, value in values.items())
        bars.append(Bar(f"{period.at:%a %H:%M} UTC: {said}", parts))
    return Chart(bars, show(top), show(top / 2), not highest)


def _round_up(value: float, *, whole: bool) -> float:
    """A top for the axis whose half is a round number too."""
    value = max(value, 2 if whole else 0.002)
    unit = 10.0 ** math.floor(math.log10(value))
    return next(step * unit for step in (1, 2, 4, 6, 8, 10) if step * unit >= value)


@dataclass(frozen=True)
class Picture:
    width: int
    height: int
    boxes: list[tuple[Node, int, int]]
    paths: list[str]


def picture(flow: Flow) -> Picture:
    """Each job stands one column to the right of the last one that it waits for."""
    before: dict[str, list[str]] = {job.id: [] for job in flow.jobs}
    for dependency, dependent in flow.edges:
        before[dependent].append(dependency)
    columns: dict[str, int] = {}
    for job in TopologicalSorter(before).static_order():
        columns[job] = max((columns[other] + 1 for other in before[job]), default=0)
    for job in (job for job in before if not before[job]):  # Short lines pass behind fewer boxes.
        columns[job] = min((columns[after] - 1 for first, after in flow.edges if first == job), default=0)
    sizes, filled = Counter(columns.values()), Counter[int]()
    tallest = max(sizes.values())
    places = {}
    for node in flow.jobs:
        column = columns[node.id]
        places[node.id] = (MARGIN + column * COLUMN, MARGIN + (tallest - sizes[column] + 2 * filled[column]) * ROW // 2)
        filled[column] += 1
    paths = []
    for dependency, dependent in flow.edges:
        (x1, y1), (x2, y2) = places[dependency], places[dependent]
        x1, y1, y2 = x1 + BOX_WIDTH, y1 + BOX_HEIGHT // 2, y2 + BOX_HEIGHT // 2
        paths.append(f"M{x1} {y1}C{x1 + 30} {y1} {x2 - 34} {y2} {x2 - 6} {y2}h4")
    width, height = max(sizes) * COLUMN + BOX_WIDTH, (tallest - 1) * ROW + BOX_HEIGHT
    return Picture(width + 2 * MARGIN, height + 2 * MARGIN, [(node, *places[node.id]) for node in flow.jobs], paths)
