"""Starting the measured web servers."""

from pathlib import Path

from benchmarks.harness.environment import HERE
from benchmarks.harness.processes import free_port, wait_until
from benchmarks.harness.trial import Trial


class Gunicorn:
    """Serves apps/flask_app.py with sync workers; given a `mode`, it has our queue inside."""

    def __init__(self, trial: Trial, mode: str = "", workers: int = 2, **variables: str) -> None:
        self.port = free_port()
        command = ["gunicorn", "benchmarks.apps.flask_app:app", f"--config={HERE}/apps/gunicorn_conf.py"]
        command += [f"--workers={workers}", f"--bind=127.0.0.1:{self.port}"]
        self.process = trial.start(command, **variables, **({"INPROC_QUEUE_MODE": mode} if mode else {}))
        self.workers = workers

    def booted(self) -> int:
        """How many web workers have ever finished booting."""
        if self.process.poll() is not None:
            raise RuntimeError("gunicorn has exited")
        return len(list(Path().glob(f"booted-{self.process.pid}-*")))

    def wait(self) -> "Gunicorn":
        wait_until(lambda: self.booted() >= self.workers, "gunicorn's workers to boot", timeout=60)
        return self


def start_ours(trial: Trial, host: str, mode: str) -> None:
    """Start our queue by one of its ways in, without waiting for it."""
    if host == "gunicorn":
        Gunicorn(trial, mode)
    elif host == "uvicorn":
        command = ["uvicorn", "benchmarks.apps.asgi_app:app", f"--port={free_port()}"]
        trial.start(command, INPROC_QUEUE_MODE=mode)
    else:
        trial.start([*trial.client.worker, f"--mode={mode}"])


HOSTS = ("gunicorn", "uvicorn", "standalone")
MODES = ("async", "fork")
