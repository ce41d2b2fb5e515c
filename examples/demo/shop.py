"""A small shop, with its job queue and the dashboard inside the web server."""

import asyncio
import logging
import random
import time

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse

from inproc_queue import Abort, Concurrency, JobQueue, current_job
from inproc_queue.dashboard import Dashboard
from inproc_queue.integrations.asgi import JobQueueMiddleware

jobs = JobQueue()
log = logging.getLogger("shop")
log.setLevel(logging.INFO)


@jobs.task(queue="payments", backoff=1)
def charge_card(order: int, cents: int, card_token: str) -> dict:
    log.info("Charging %d cents for order %d", cents, order)
    time.sleep(random.uniform(0.1, 0.4))
    if order % 7 == 2 and current_job().attempt == 1:
        raise ConnectionError("the payment gateway timed out")
    if order % 23 == 0:
        raise Abort(f"the card of order {order} was declined")
    return {"charged": cents}


@jobs.task
def reserve_stock(order: int) -> str:
    time.sleep(random.uniform(0.1, 0.3))
    return f"shelf {order % 12 + 1}"


@jobs.task(queue="mail")
async def send_receipt(order: int, to: str) -> str:
    await asyncio.sleep(random.uniform(0.1, 0.3))
    return f"sent to {to}"


@jobs.task(queue="reports", every=30, concurrency=Concurrency(1))
def build_report(pages: int = 40) -> str:
    job = current_job()
    for page in range(pages):
        if job.cancelled:
            break
        job.report({"done": page, "total": pages})
        time.sleep(0.25)
    return f"{pages} pages"


async def place_order(request: Request) -> JSONResponse:
    order = request.path_params["order"]
    async with jobs.transaction():
        paid = await charge_card.aenqueue(order, random.randrange(500, 9000), card_token=f"tok_{order:06}")
        reserved = await reserve_stock.aenqueue(order)
        receipt = await send_receipt.using(after=[paid, reserved]).aenqueue(order, f"customer{order}@example.com")
    return JSONResponse({"jobs": [paid.id, reserved.id, receipt.id]}, 202)


def is_local(request: Request) -> bool:
    """Enough for a demo that listens on loopback alone. A real app passes password=, or checks its own login."""
    return request.url.hostname in ("127.0.0.1", "localhost")


app = Starlette()
app.add_middleware(JobQueueMiddleware, jobs=jobs, shutdown_timeout=2)
app.add_route("/", lambda request: RedirectResponse("/jobs/"))
app.add_route("/orders/{order:int}", place_order, methods=["POST"])
app.mount("/jobs", Dashboard(jobs, authorize=is_local))
