"""The JSON API. The pages' buttons call it too."""

from msgspec import Struct

from .. import checks
from ..health import registry
from ..manage import (
    actions,
    activity,
    enqueueing,
    failures,
    flow,
    recurring,
    remote_claims,
    remote_runs,
    remote_workers,
    searching,
    totals,
    views,
)
from .exchange import Exchange, Routes, json_response

ACTION_TIME = 0.5
"""A bulk action answers after this long, so that it shows progress and never holds up a server that is stopping."""

routes = Routes()


class Paging(Struct, forbid_unknown_fields=True):
    limit: int = 100
    offset: int = 0


class Continuation(Struct, forbid_unknown_fields=True):
    cursor: str | None = None


@routes.on("GET", "/api/overview")
def overview(exchange: Exchange) -> object:
    exchange.reject_parameters()
    return totals.overview(exchange.console)


@routes.on("GET", "/api/history")
def history(exchange: Exchange) -> object:
    return activity.history(exchange.console, exchange.query(activity.Span))


@routes.on("GET", "/api/processes")
def processes(exchange: Exchange) -> object:
    exchange.reject_parameters()
    return registry(exchange.console.jobs)


@routes.on("GET", "/api/failures")
def failure_groups(exchange: Exchange) -> object:
    exchange.reject_parameters()
    return failures.failures(exchange.console)


@routes.on("GET", "/api/jobs")
def list_jobs(exchange: Exchange) -> object:
    return searching.page(exchange.console, exchange.query(searching.Query))


@routes.on("POST", "/api/jobs")
def enqueue(exchange: Exchange) -> object:
    job = enqueueing.enqueue(exchange.console, exchange.body(enqueueing.NewJob))
    return json_response(views.brief(exchange.console, job.row), 201)


@routes.on("GET", "/api/jobs/{id}")
def show_job(exchange: Exchange) -> object:
    detail = views.detail(exchange.console, exchange.part("id"))  # First, so that GET /api/jobs/delete?... is a 404.
    exchange.reject_parameters()
    return detail


@routes.on("GET", "/api/jobs/{id}/flow")
def show_flow(exchange: Exchange) -> object:
    exchange.reject_parameters()
    return flow.around(exchange.console, views.find(exchange.console, exchange.part("id")).id)


@routes.on("POST", "/api/jobs/{id}/{action}")
def act_on_job(exchange: Exchange) -> object:
    action = actions.named(exchange.part("action"))
    exchange.reject_parameters()
    return actions.on_one(exchange.console, action, exchange.part("id"))


@routes.on("POST", "/api/jobs/{action}")
def act_on_jobs(exchange: Exchange) -> object:
    action = actions.named(exchange.part("action"))
    return actions.on_all(exchange.console, action, exchange.body(actions.Bulk), ACTION_TIME)


@routes.on("GET", "/api/queues")
def queues(exchange: Exchange) -> object:
    exchange.reject_parameters()
    return totals.overview(exchange.console).queues


@routes.on("POST", "/api/queues/{name:path}/{action}")
def act_on_queue(exchange: Exchange) -> object:
    console, name = exchange.console, exchange.part("name")
    match checks.choice("the action", exchange.part("action"), ("pause", "resume", "limits", "empty")):
        case "pause":
            exchange.reject_parameters()
            console.jobs.pause(name)
        case "resume":
            exchange.reject_parameters()
            console.jobs.resume(name)
        case "limits":
            actions.set_limits(console, name, exchange.body(actions.Limits))
        case _:
            return actions.empty_queue(console, name, exchange.body(Continuation).cursor, ACTION_TIME)
    return {}


@routes.on("GET", "/api/schedules")
def schedules(exchange: Exchange) -> object:
    paging = exchange.query(Paging)
    limit = checks.whole("limit", paging.limit, 1, searching.LARGEST_PAGE)
    return recurring.schedules(exchange.console, limit, paging.offset)


@routes.on("POST", "/api/schedules/{name:path}/{action}")
def act_on_schedule(exchange: Exchange) -> object:
    console, name = exchange.console, exchange.part("name")
    match checks.choice("the action", exchange.part("action"), ("pause", "resume", "run-now", "edit", "remove")):
        case "pause":
            exchange.reject_parameters()
            console.jobs.schedules.pause(name)
        case "resume":
            exchange.reject_parameters()
            console.jobs.schedules.resume(name)
        case "run-now":
            exchange.reject_parameters()
            return json_response(views.brief(console, console.jobs.schedules.run_now(name).row), 201)
        case "edit":
            return recurring.retime(console, name, exchange.body(recurring.Retiming))
        case _:
            exchange.reject_parameters()
            recurring.remove(console, name)
    return {}


@routes.on("POST", "/api/workers/{name:path}/{action}")
def act_as_worker(exchange: Exchange) -> object:
    console, name = exchange.console, exchange.part("name")
    match checks.choice("the action", exchange.part("action"), ("claim", "heartbeat", "finish", "leave")):
        case "claim":
            return remote_claims.claim(console, name, exchange.body(remote_claims.Claim))
        case "heartbeat":
            return remote_runs.heartbeat(console, name, exchange.body(remote_runs.Heartbeat))
        case "finish":
            return remote_runs.finish(console, name, exchange.body(remote_runs.Finish))
        case _:
            exchange.reject_parameters()
            remote_workers.leave(console, name)
    return {}
