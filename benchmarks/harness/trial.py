"""One run of one case, in a process of its own so that nothing carries over to the next."""

import importlib
import multiprocessing
import os
import signal
import subprocess
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from functools import cached_property
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from benchmarks.harness import processes
from benchmarks.harness.ledger import Ledger
from benchmarks.harness.model import Figures
from benchmarks.harness.services import SCRATCH
from benchmarks.systems import System
from benchmarks.systems.client import Client

TIME_LIMIT = 600


class TrialFailed(Exception):
    pass


class Trial:
    """What a case measures with. Every process that it starts is killed when the case returns."""

    def __init__(self, system: System, url: str, quick: bool) -> None:
        self.system, self.url, self.quick = system, url, quick
        self.ledger = Ledger()

    @cached_property
    def client(self) -> Client:
        return importlib.import_module(self.system.module).Client()

    def size(self, count: int) -> int:
        """`count`, or a token amount in a quick run."""
        return min(count, 2000, max(count // 20, 4)) if self.quick else count

    def duration(self, seconds: float) -> float:
        return seconds / 5 if self.quick else seconds

    def start(self, command: Sequence[str], **variables: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen(command, env=os.environ | variables, stdin=subprocess.DEVNULL)

    def started(self) -> list[psutil.Process]:
        return psutil.Process().children(recursive=True)

    def kill_started(self) -> None:
        processes.kill(self.started())

    def finish(self, numbers: range) -> float:
        """Wait until these jobs have all run and the queue has recorded it; return when that was."""
        self.ledger.wait_for(numbers)
        deadline = time.monotonic() + 30
        while (asked := time.monotonic()) < deadline:
            if not self.client.has_running_jobs():
                return asked
            time.sleep(0.002)
        raise TimeoutError("the jobs ran, but the queue did not record their completion")

    def rate(self, numbers: range) -> float:
        """Jobs per second from the first job's start, which leaves out boot, to the last one's record."""
        finished = self.finish(numbers)
        return len(numbers) / (finished - self.ledger.first(numbers))


def run_trial(measure: Callable[[Trial], Figures], system: System, url: str, quick: bool) -> Figures:
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=SCRATCH) as folder, receiver:
        child = context.Process(target=_child, args=(measure, system, url, quick, folder, sender))
        child.start()
        sender.close()
        try:
            outcome = receiver.recv() if receiver.poll(TIME_LIMIT) else f"not done after {TIME_LIMIT} s"
        except EOFError:
            outcome = "the measuring process died"
        finally:
            processes.kill(processes.family(child.pid))
            child.join()
        if isinstance(outcome, str):
            output = Path(folder, "output.log").read_text(errors="replace")
            raise TrialFailed(f"{output[-3000:]}\n{outcome}".strip())
        return outcome


def _child(
    measure: Callable[[Trial], Figures],
    system: System,
    url: str,
    quick: bool,
    folder: str,
    sender: Connection,
) -> None:
    os.setsid()  # Ctrl-C reaches only the runner, which then ends this whole family.
    os.chdir(folder)
    log = os.open("output.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ.update(BENCH_URL=url, BENCH_LEDGER=f"{folder}/ledger", BENCH_SYSTEM=system.module)
    os.environ["XDG_RUNTIME_DIR"] = folder  # Keeps gunicorn's control socket apart from any real server's.
    try:
        sender.send(measure(Trial(system, url, quick)))
    except Exception:
        sender.send(traceback.format_exc())
    # Stay alive, so that the runner can still find the descendants.
    multiprocessing.parent_process().join()
    os.killpg(os.getpid(), signal.SIGKILL)  # The runner itself was killed.
