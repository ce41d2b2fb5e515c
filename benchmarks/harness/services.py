"""Throwaway Redis and PostgreSQL servers on loopback."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from benchmarks.harness.environment import HERE
from benchmarks.harness.processes import free_port, is_listening, wait_until
from benchmarks.systems import System

# /tmp is often held in memory, where a sync costs nothing.
SCRATCH = os.environ.get("TMPDIR", "/var/tmp")


def postgres_binaries() -> Path | None:
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = debian[-1] if debian else shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


def obstacle(system: System) -> str | None:
    """Why this system cannot be measured here, if it cannot."""
    if system.storage == "redis" and not shutil.which("redis-server"):
        return "redis-server is not installed"
    if system.storage == "postgres" and not postgres_binaries():
        return "PostgreSQL's server binaries are not installed"
    if system.needs_node and not (shutil.which("node") and (HERE / "node_modules" / ".installed").exists()):
        return "Node and npm are not installed, or `npm install` failed"
    return None


class Services(ExitStack):
    """Hands out empty databases. One PostgreSQL server, started when first needed, serves the whole run."""

    _cluster: str | None = None

    @contextmanager
    def database(self, system: System) -> Iterator[str]:
        with tempfile.TemporaryDirectory(prefix="bench-", dir=SCRATCH) as folder:
            if system.storage == "sqlite":
                yield f"{folder}/queue.db"
            elif system.storage == "redis":
                with _redis(folder) as url:
                    yield url
            else:
                name = f"bench_{secrets.token_hex(4)}"
                self._administer(f"CREATE DATABASE {name}")
                try:
                    yield f"{self._cluster}/{name}"
                finally:
                    self._administer(f"DROP DATABASE {name} WITH (FORCE)")

    def _administer(self, statement: str) -> None:
        import psycopg

        self._cluster = self._cluster or self.enter_context(_postgres())
        with psycopg.connect(f"{self._cluster}/postgres", autocommit=True) as connection:
            connection.execute(statement)


@contextmanager
def _redis(folder: str) -> Iterator[str]:
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--dir", folder]
    command += ["--appendonly", "yes", "--appendfsync", "everysec", "--save", ""]
    command += ["--auto-aof-rewrite-percentage", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: is_listening(port), "Redis to start")
            yield f"redis://127.0.0.1:{port}/0"
        finally:
            server.kill()


@contextmanager
def _postgres() -> Iterator[str]:
    binaries, port, password = postgres_binaries(), free_port(), secrets.token_hex(16)
    with tempfile.TemporaryDirectory(prefix="bench-postgres-", dir=SCRATCH) as folder:
        Path(folder, "password").write_text(password)
        launch: dict[str, Any] = {"cwd": folder, "stdout": subprocess.DEVNULL, "start_new_session": True}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(folder, "nobody")
            shutil.chown(Path(folder, "password"), "nobody")
            launch["user"] = "nobody"
        initdb = [f"{binaries}/initdb", "data", "--username=bench", "--auth=md5", "--pwfile=password"]
        subprocess.run([*initdb, "--no-sync", "--encoding=UTF8", "--locale=C"], check=True, **launch)
        command = [f"{binaries}/postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        ready = [f"{binaries}/pg_isready", "--quiet", "-h", "127.0.0.1", "-p", str(port)]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, **launch) as server:
            try:
                wait_until(lambda: subprocess.run(ready).returncode == 0, "PostgreSQL to start")
                yield f"postgresql://bench:{password}@127.0.0.1:{port}"
            finally:
                server.send_signal(signal.SIGQUIT)
