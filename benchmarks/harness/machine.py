"""The hardware and versions that a set of figures belongs to."""

import json
import os
import platform
import re
import shutil
import sqlite3
import statistics
import subprocess
import tempfile
import time
from importlib.metadata import version

import psutil

from benchmarks.harness.environment import HERE
from benchmarks.harness.services import SCRATCH, postgres_binaries


def describe(quick: bool) -> str:
    versions = [f"Python {platform.python_version()}", f"SQLite {sqlite3.sqlite_version}"]
    versions += [f"{name} {version(name)}" for name in ("inproc-queue", "huey", "Celery", "PgQueuer")]
    if (bullmq := HERE / "node_modules" / "bullmq" / "package.json").exists():
        versions.append(f"BullMQ {json.loads(bullmq.read_text())['version']}")
    programs = {"Node": "node", "Redis": "redis-server", "PostgreSQL": f"{postgres_binaries()}/postgres"}
    versions += [f"{name} {_version_of(path)}" for name, path in programs.items() if shutil.which(path)]
    text = (
        f"{os.cpu_count()} cores ({platform.machine()}), {psutil.virtual_memory().total / 2**30:.0f} GB, "
        f"one `fdatasync` in {_sync_seconds() * 1e6:.0f} µs, load average {os.getloadavg()[0]:.1f} at the "
        f"start. {', '.join(versions)}. Figures are medians; ± is half the range of the runs."
    )
    return f"{text}\n\n**A quick run: too small for its figures to mean anything.**" if quick else text


def _version_of(program: str) -> str:
    output = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    return match[0] if (match := re.search(r"\d+(\.\d+)+", output)) else "of unknown version"


def _sync_seconds() -> float:
    samples = []
    with tempfile.TemporaryFile(dir=SCRATCH) as file:
        for _ in range(100):
            os.pwrite(file.fileno(), bytes(4096), 0)
            began = time.perf_counter()
            os.fdatasync(file.fileno())
            samples.append(time.perf_counter() - began)
    return statistics.median(samples)
