"""Running the queue's blocking rules over an app's async connection, so that they are written only once."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

from .guest_drivers import AsyncSend, Result, Send


async def relay(work: Callable[[Send], None], execute: AsyncSend) -> None:
    """`work` runs on a thread, which hands each statement back to the calling task."""
    loop = asyncio.get_running_loop()
    statements: asyncio.Queue[tuple[str, Any] | None] = asyncio.Queue()
    answers: SimpleQueue[Result | BaseException] = SimpleQueue()

    def send(sql: str, values: Any) -> Result:
        loop.call_soon_threadsafe(statements.put_nowait, (sql, values))
        if isinstance(answer := answers.get(), BaseException):
            raise answer
        return answer

    # Not the loop's own pool: calls that wait for SQLite's lock could fill it while its holder needs a thread.
    thread = ThreadPoolExecutor(1, "inproc-queue-guest")
    finished = loop.run_in_executor(thread, work, send)
    finished.add_done_callback(lambda _: statements.put_nowait(None))
    thread.shutdown(wait=False)
    cancelled = None
    try:
        while True:
            try:
                statement = await statements.get()
            except asyncio.CancelledError as error:
                if cancelled:
                    raise
                cancelled = error  # Finish first: the app may catch this and commit half a job.
                continue
            if statement is None:
                break
            try:
                answers.put(await execute(*statement))
            except Exception as error:
                answers.put(error)
        if failure := finished.exception() or cancelled:
            raise cancelled or failure
    finally:
        finished.cancel()
        answers.put(asyncio.CancelledError())
