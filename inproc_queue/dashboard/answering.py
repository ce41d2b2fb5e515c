"""Running a handler, and turning each error into a clear answer."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from .. import checks
from ..errors import ClaimLost, JobNotFound, NoDatabase, QueueError, ScheduleNotFound, StorageError
from ..manage.actions import WrongState
from . import rendering
from .exchange import Exchange, Handler, json_response

STATUSES: dict[Any, int] = {
    (JobNotFound, ScheduleNotFound): 404,
    (WrongState, ClaimLost): 409,
    (StorageError, NoDatabase): 503,
    QueueError: 400,
}


def answer(handler: Handler, exchange: Exchange) -> Response:
    try:
        exchange.console.jobs.load_tasks()  # Masking needs their signatures.
        given = handler(exchange)
    except QueueError as error:
        status = next(status for kinds, status in STATUSES.items() if isinstance(error, kinds))
        return refusal(exchange, HTTPException(status, str(error)))
    return given if isinstance(given, Response) else json_response(given)


def refusal(exchange: Exchange, error: HTTPException) -> Response:
    message = str(error.detail)  # FastAPI's, raised by `authorize`, may be any value.
    is_page = "text/html" in exchange.request.headers.get("accept", "") and not exchange.path.startswith("/api/")
    if is_page and error.status_code not in (401, 403, 429):
        response = rendering.render(exchange, "error", status=error.status_code, message=message)
    else:
        response = json_response({"error": checks.storable(message, 2000)}, error.status_code)
    response.headers.update(error.headers or {})
    return response
