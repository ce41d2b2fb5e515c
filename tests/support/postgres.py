"""A throwaway PostgreSQL cluster on loopback."""

import itertools
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path


def find_binaries():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = debian[-1] if debian else shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def unprivileged():
    """Arguments for subprocess that drop root, as which PostgreSQL refuses to run."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class Cluster:
    """The user `queue` is trusted; every other must give a password."""

    def __init__(self):
        self.binaries = find_binaries()
        self.folder = Path(tempfile.mkdtemp(prefix="ipq-postgres-"))
        self.data = self.folder / "data"
        self.port = free_port()
        self._numbers = itertools.count()

    def __enter__(self):
        if owner := unprivileged():
            os.chown(self.folder, owner["user"], owner["group"])
        self._run("initdb", "--no-sync", "--username=queue", "--encoding=UTF8", "--locale=C", self.data)
        (self.data / "pg_hba.conf").write_text(
            "host all queue 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        )
        with (self.data / "postgresql.conf").open("a") as settings:
            settings.write(f"listen_addresses = '127.0.0.1'\nport = {self.port}\nunix_socket_directories = ''\n")
        self.start()
        return self

    def __exit__(self, *error):
        if (self.data / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.folder)

    def start(self):
        self._run("pg_ctl", "start", "--wait", "-D", self.data, "--log", self.folder / "log")

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "--wait", "-D", self.data, "--mode", mode)

    def url(self, database="postgres"):
        return f"postgresql://queue@127.0.0.1:{self.port}/{database}"

    def execute(self, sql, database="postgres"):
        import psycopg

        with psycopg.connect(self.url(database), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def new_database(self):
        name = f"test_{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def drop_database(self, url):
        self.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def _run(self, program, *args):
        command = [self.binaries / program, *args]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **unprivileged())
        assert done.returncode == 0, done.stdout + done.stderr
