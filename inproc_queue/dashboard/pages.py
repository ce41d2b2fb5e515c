"""The pages. Each is complete as served; its script fetches it again to keep it live."""

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace
from starlette.exceptions import HTTPException
from starlette.responses import Response

from ..health import Process, registry
from ..manage import activity, failures, flow, recurring, searching, totals, views, wording
from ..snapshot import moment
from ..store import browsing
from . import drawing, rendering
from .exchange import Exchange, Routes

SCHEDULES_ON_A_PAGE = 50
JOBS_OF_A_PROCESS = 8

routes = Routes()


class _Span(activity.Span, forbid_unknown_fields=False):
    """A link to the front page may carry parameters of its own."""


class _Offset(Struct):
    offset: int = 0


def _render(exchange: Exchange, page: str, **facts: Any) -> Response:
    console = exchange.console
    failed = sum(line.jobs for line in totals.counts(console, browsing.Where("failed")))
    return rendering.render(exchange, page, now=console.jobs.database.now(), failed=failed, **facts)


@routes.on("GET", "/")
def overview(exchange: Exchange) -> Response:
    span = exchange.query(_Span)
    periods = activity.history(exchange.console, span)
    whole = "{:,.0f}".format
    return _render(
        exchange,
        "overview",
        overview=totals.overview(exchange.console),
        over=span.range.strip().lower(),
        queue=span.queue,
        total=activity.total(periods),
        throughput=drawing.chart(periods, {"succeeded": "succeeded"}, whole),
        failures=drawing.chart(periods, {"failed": "failed", "retried": "retried"}, whole),
        waits=drawing.chart(periods, {"mean_wait": "on average"}, wording.span),
    )


@routes.on("GET", "/queues")
def queues(exchange: Exchange) -> Response:
    return _render(exchange, "queues", overview=totals.overview(exchange.console))


@routes.on("GET", "/jobs")
def jobs(exchange: Exchange) -> Response:
    console, query = exchange.console, exchange.query(searching.Query)
    found = searching.page(console, query)
    where, lines = query.where(console), console.jobs.database.read(browsing.lines)
    given = {**asdict(where), "search": query.search, "group": query.group}
    definitions = list(console.jobs.definitions.values())
    in_any_state = replace(where, state=None)  # Each state's tab shows its count.
    return _render(
        exchange,
        "jobs",
        found=found,
        chosen={name: value for name, value in given.items() if value},
        cursor=query.cursor,
        limit=query.limit,
        counts=None if query.is_sifted else totals.by_state(totals.counts(console, in_any_state)),
        queues=sorted({line.queue for line in lines} | ({where.queue} if where.queue else set())),
        tasks=sorted({line.task for line in lines} | ({where.task} if where.task else set())),
        known=sorted({definition.name for definition in definitions}),
    )


@routes.on("GET", "/jobs/{id}")
def job(exchange: Exchange) -> Response:
    detail = views.detail(exchange.console, exchange.part("id"))
    around = flow.around(exchange.console, detail.id)
    return _render(exchange, "job", job=detail, flow=around, picture=around.edges and drawing.picture(around))


@routes.on("GET", "/failures")
def failure_groups(exchange: Exchange) -> Response:
    return _render(exchange, "failures", groups=failures.failures(exchange.console))


@routes.on("GET", "/schedules")
def schedules(exchange: Exchange) -> Response:
    offset = exchange.query(_Offset).offset
    found = recurring.schedules(exchange.console, SCHEDULES_ON_A_PAGE + 1, offset)
    return _render(exchange, "schedules", schedules=found, offset=offset, size=SCHEDULES_ON_A_PAGE)


@routes.on("GET", "/processes")
def processes(exchange: Exchange) -> Response:
    console = exchange.console
    found = registry(console.jobs)
    ids = [job for process in found for job in process.jobs[:JOBS_OF_A_PROCESS]]
    running = {row.id: views.brief(console, row) for row in console.jobs.database.read(browsing.briefs, ids)}
    by_pid: dict[tuple[str, int], list[Process]] = {}
    for process in sorted(found, key=lambda process: (process.mode == "remote", process.role != "worker")):
        by_pid.setdefault((process.host, process.pid), []).append(process)
    return _render(exchange, "processes", processes=by_pid.items(), running=running, moment=moment)


@routes.on("GET", "/static/{name}")
def static(exchange: Exchange) -> Response:
    name = exchange.part("name")
    if name not in rendering.ASSETS:
        raise HTTPException(404)
    kept = {"Cache-Control": "private, max-age=86400"}  # The link to it changes when it does.
    return Response(rendering.asset(name), media_type=rendering.ASSETS[name], headers=kept)
