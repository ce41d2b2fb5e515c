"""`run --reload`: a parent that imports nothing of the app, and restarts the queue when its code changes."""

import signal
import subprocess
import threading

import click
from watchfiles import PythonFilter, watch


def run_with_reload(command: list[str]) -> None:
    stopping = threading.Event()
    queue = subprocess.Popen(command)

    def pass_on(number: int, frame: object) -> None:
        stopping.set()
        queue.send_signal(number)

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, pass_on)
    try:
        for changes in watch(".", watch_filter=PythonFilter(), stop_event=stopping, ignore_permission_denied=True):
            click.echo(f"Reloading: {min(path for _, path in changes)!r} has changed", err=True)
            queue.terminate()
            queue.wait()
            if not stopping.is_set():
                queue = subprocess.Popen(command)
    finally:
        queue.terminate()
        queue.wait()
