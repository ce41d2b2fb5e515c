"""gunicorn's configuration: the queue if the trial asks for it, and a file for each booted worker."""

import os
from pathlib import Path
from typing import Any

if os.environ.get("INPROC_QUEUE_MODE"):
    from inproc_queue.integrations.gunicorn import install

    install("benchmarks.apps.tasks:jobs")


def post_worker_init(worker: Any) -> None:
    Path(f"booted-{worker.ppid}-{worker.pid}").touch()
