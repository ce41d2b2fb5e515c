"""Finds primes in the background, stores them through an async SQLAlchemy pool, and streams the progress."""

import asyncio
import json
from contextlib import asynccontextmanager
from math import isqrt
from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, HTTPException, Query
from fastapi.responses import FileResponse, StreamingResponse
from sqlalchemy import Column, Integer, MetaData, Table, func, select
from sqlalchemy.dialects.sqlite import insert
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.schema import CreateTable

from inproc_queue import JobQueue, current_job
from inproc_queue.integrations.asgi import JobQueueMiddleware

STEPS = 20

engine = create_async_engine("sqlite+aiosqlite:///primes.db")  # Connects on first use.
primes = Table("primes", MetaData(), Column("number", Integer, primary_key=True))


@asynccontextmanager
async def database(_owner):
    """The lifespan of both the app and the queue, since a standalone worker has no app."""
    async with engine.begin() as connection:
        await connection.execute(CreateTable(primes, if_not_exists=True))
    yield
    await engine.dispose()


jobs = JobQueue(lifespan=database)
app = FastAPI(lifespan=database)
app.add_middleware(JobQueueMiddleware, jobs=jobs)


def primes_in(numbers):
    return [n for n in numbers if n > 1 and all(n % divisor for divisor in range(2, isqrt(n) + 1))]


@jobs.task
async def find_primes(below: int) -> int:
    for step in range(STEPS):
        numbers = range(below * step // STEPS, below * (step + 1) // STEPS)
        if found := await asyncio.to_thread(primes_in, numbers):  # The loop is the server's, so keep it free.
            async with engine.begin() as connection:
                await connection.execute(insert(primes).on_conflict_do_nothing(), [{"number": n} for n in found])
        current_job().report((step + 1) / STEPS)
    async with engine.connect() as connection:
        return await connection.scalar(select(func.count()).where(primes.c.number < below))


@app.get("/")
def page():
    return FileResponse(Path(__file__).with_name("index.html"))


@app.post("/searches", status_code=202)
async def start(below: Annotated[int, Query(ge=2, le=2_000_000)]):
    job = await find_primes.aenqueue(below)
    return {"events": f"/searches/{job.id}"}


@app.get("/searches/{job_id}")
async def events(job_id: str):
    job = await jobs.aget(job_id)
    if job is None:
        raise HTTPException(404)

    async def stream():
        async for now in job.watch():
            result = now.result if now.state == "succeeded" else None
            news = {"state": now.state, "finished": now.finished, "progress": now.progress or 0, "result": result}
            yield f"data: {json.dumps(news)}\n\n"

    return StreamingResponse(stream(), media_type="text/event-stream")
