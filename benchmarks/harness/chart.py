"""The chart for the docs: a panel of horizontal bars for each charted column."""

import statistics
from collections.abc import Iterator, Sequence
from html import escape

from benchmarks.harness.model import Panel, Result
from benchmarks.harness.report import number

WIDTH, LABELS, BARS, ROW, MARGIN = 820, 290, 450, 22, 16
OURS, PEER, INK = "#0969da", "#afb8c1", "#1f2328"


def draw(results: Sequence[Result]) -> str:
    shapes: list[str] = []
    top = MARGIN
    for result in results:
        for panel in result.table.panels:
            rows = {label: row[panel.column] for label, row in result.samples.items() if panel.column in row}
            if rows:
                ours = {case.label for case in result.table.cases if case.system.is_ours}
                shapes += _panel(panel, rows, ours, top)
                top += (len(rows) + 2) * ROW
    shapes.append(_text(MARGIN, top, "Bars are medians; lines span the runs.", 'font-size="11"'))
    height = top + ROW + MARGIN // 2
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" role="img" '
            f'viewBox="0 0 {WIDTH} {height}" font-family="system-ui, sans-serif" font-size="13">',
            "<title>inproc-queue beside its peers</title>",
            '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _panel(panel: Panel, rows: dict[str, list[float]], ours: set[str], top: int) -> Iterator[str]:
    yield _text(MARGIN, top, panel.title, 'font-weight="600" font-size="14"')
    scale = BARS / max(max(samples) for samples in rows.values())
    for label, samples in rows.items():
        top += ROW
        median = statistics.median(samples)
        low, high = LABELS + min(samples) * scale, LABELS + max(samples) * scale
        width, colour = max(median * scale, 1), OURS if label in ours else PEER
        yield _text(LABELS - 8, top, label.replace("`", ""), 'text-anchor="end"')
        yield f'<rect x="{LABELS}" y="{top + 3}" width="{width:.1f}" height="{ROW - 6}" fill="{colour}"/>'
        yield f'<path d="M{low:.1f} {top + ROW // 2}H{high:.1f}" stroke="{INK}"/>'
        yield _text(high + 6, top, number(median))


def _text(x: float, top: int, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{top + 15}" fill="{INK}" {attributes}>{escape(text)}</text>'
