"""A Flask app that enqueues on the system under test. BENCH_HEAVY makes it a 100 MB app."""

import importlib
import os

from flask import Flask

if os.environ.get("BENCH_HEAVY"):
    import boto3  # noqa: F401
    import pandas  # noqa: F401
    import sqlalchemy.orm  # noqa: F401

app = Flask(__name__)
system = os.environ["BENCH_SYSTEM"]
client = importlib.import_module(system).Client() if system else None


@app.get("/")
def page() -> dict[str, list[int]]:
    return {"items": list(range(20))}


@app.post("/jobs/<int:number>/<int:milliseconds>")
def enqueue(number: int, milliseconds: int) -> str:
    if client:
        client.enqueue_sleep(number, milliseconds / 1000)
    return "queued"
