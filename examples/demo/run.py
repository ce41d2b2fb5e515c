"""Serves shop.py under uvicorn on loopback, orders from it, and shows the jobs finishing. Ctrl-C ends it."""

import argparse
import itertools
import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
import webbrowser
from contextlib import suppress
from pathlib import Path

USUAL_PORT = 8000

direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def call(url: str, method: str = "GET") -> dict:
    with direct.open(urllib.request.Request(url, method=method), timeout=60) as response:
        return json.load(response)


def listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", USUAL_PORT if port is None else port))
    except OSError as error:
        if port is not None:
            sys.exit(f"Cannot listen on port {port}: {error.strerror}")
        return listen(0)


def show_first_orders(site: str) -> None:
    print("Placing three orders. Each charges a card and reserves stock, and then sends a receipt.")
    waiting = [job for order in (1, 2, 3) for job in call(f"{site}/orders/{order}", "POST")["jobs"]]
    retried = set()
    while waiting:
        time.sleep(0.1)
        for job in [call(f"{site}/jobs/api/jobs/{job_id}") for job_id in waiting]:
            name = f"{job['task']}(order={job['args'][0]})"
            if job["history"] and job["history"][0]["error"] and job["id"] not in retried:
                retried.add(job["id"])
                print(f"  {name:<30} will be retried: {job['history'][0]['error']}")
            if job["finished_at"]:
                waiting.remove(job["id"])
                note = f" on attempt {job['attempts']}" if job["attempts"] > 1 else ""
                print(f"  {name:<30} {job['state']}{note}: {json.dumps(job['result'])}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, help=f"default: {USUAL_PORT}, or any free port if that is taken")
    listener = listen(parser.parse_args().port)
    site = f"http://127.0.0.1:{listener.getsockname()[1]}"
    sys.stdout.reconfigure(line_buffering=True)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)

    with tempfile.TemporaryDirectory(prefix="inproc-queue-demo-") as folder, Path(folder, "log").open("w+") as log:
        command = [sys.executable, "-m", "uvicorn", "shop:app", f"--fd={listener.fileno()}", "--no-access-log"]
        settings = {name: value for name, value in os.environ.items() if not name.startswith("INPROC_QUEUE_")}
        with listener:
            server = subprocess.Popen(
                command,
                cwd=Path(__file__).parent,
                env=settings | {"INPROC_QUEUE_URL": f"{folder}/shop.db"},
                pass_fds=[listener.fileno()],
                stderr=log,
            )
        try:
            print(f"Serving examples/demo/shop.py at {site}, with the queue inside it. Its log is {log.name}\n")
            show_first_orders(site)
            print(f"\nOrders keep coming. Watch them at {site}/jobs/ and stop with Ctrl-C.")
            # Without a display, webbrowser would take over the terminal with a text browser.
            if sys.stdout.isatty() and (sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()):
                webbrowser.open(f"{site}/jobs/")
            for order in itertools.count(4):
                call(f"{site}/orders/{order}", "POST")
                time.sleep(random.uniform(0.2, 1.2))
        except KeyboardInterrupt:
            print("\nStopping.")
        except OSError as error:
            sys.exit(f"The server does not answer ({error}). Its log:\n{Path(log.name).read_text()}")
        finally:
            server.terminate()
            with suppress(KeyboardInterrupt):
                server.wait()
            server.kill()


if __name__ == "__main__":
    main()
