"""A real web server around the app of `shop.py`, in a folder and on a port of its own."""

import http.client
import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil

from inproc_queue import JobQueue
from inproc_queue.store import processes
from tests.support.waiting import reach, wait_until

BIN = Path(sys.executable).parent
PATIENCE = 60
ASGI_WORKERS = ("asgi", "uvicorn_worker.UvicornWorker")


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Site:
    def __init__(self, folder):
        self.folder = folder.resolve()
        self.url = str(self.folder / "queue.db")
        self.settings = {"VERSION": "old", "EVERY": None, "OPTIONS": {}}
        self.environment = {}
        self.process = self.master = self.port = self._jobs = None
        shutil.copy(Path(__file__).with_name("shop.py"), self.folder)
        self.write("server.log", "")
        self.write("ledger", "")

    def close(self):
        """Kill whatever is left, and check what no test may get wrong."""
        self.kill()
        if self._jobs:
            self._jobs.close()
        print(self.log)
        assert "overlap" not in self.read("ledger"), "a job ran beside itself"

    # Files

    def write(self, name, text):
        """In one step, since a reloader may be watching."""
        draft = self.folder / "draft"
        draft.write_text(textwrap.dedent(text))
        draft.replace(self.folder / name)

    def read(self, name):
        return (self.folder / name).read_text()

    def configure(self, **settings):
        self.settings |= {"URL": self.url, **settings}
        self.write("settings.py", "".join(f"{name} = {value!r}\n" for name, value in self.settings.items()))

    def change_code(self):
        self.configure(VERSION="newer")  # Of another length, or Python might trust its cached bytecode.

    def keep_changing_code(self, noticed):
        """A reloader misses a change that comes before its first look, and waits for a burst of them to end."""
        again = 0

        def poke():
            nonlocal again
            if not noticed() and time.monotonic() > again:
                self.change_code()
                again = time.monotonic() + 1.5
            return noticed()

        self.until(poke, "the reloader")

    @property
    def log(self):
        return self.read("server.log")

    def logged(self, text, times=1, file="server.log"):
        self.until(lambda: self.read(file).count(text) >= times, f"{text!r} in {file}")

    def noted(self, *words):
        """The processes that have written these words in the ledger, in order."""
        lines = map(str.split, self.read("ledger").splitlines())
        return [int(line[-1]) for line in lines if tuple(line[:-1]) == words]

    # The server

    def launch(self, command):
        self.configure()
        with (self.folder / "server.log").open("a") as log:
            self.process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=os.environ | self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.master = self.process.pid

    def gunicorn(self, *flags, kind="sync", app=None, above="", below="", wait=True, python=None, **options):
        line = f"from inproc_queue.integrations.gunicorn import install; install('shop:jobs', **{options!r})"
        config = ["control_socket_disable = True", textwrap.dedent(above), line, textwrap.dedent(below)]
        self.write("gunicorn.conf.py", "\n".join(config))
        app = app or ("shop:asgi" if kind in ASGI_WORKERS else "shop:wsgi")
        self.launch([python or sys.executable, BIN / "gunicorn", "--bind=127.0.0.1:0", "-k", kind, *flags, app])
        return self.ready() if wait else self

    def uvicorn(self, *flags, app=None, wait=True, **options):
        self.settings["OPTIONS"] = options
        target = [app] if app else ["--factory", "shop:with_middleware"]
        self.launch([BIN / "uvicorn", "--host=127.0.0.1", "--port=0", "--no-access-log", *flags, *target])
        return self.ready() if wait else self

    def ready(self):
        def port():
            assert is_alive(self.master), self.log
            return next(iter(self.listening_ports(self.master)), None)

        self.port = self.until(port, "the server to listen")
        self.get("/")
        return self

    def listening_ports(self, pid):
        return [one.laddr.port for one in psutil.Process(pid).net_connections("tcp4") if one.status == "LISTEN"]

    def connect(self, path):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        connection.request("GET", path, headers={"Connection": "close"})
        return connection

    def get(self, path="/"):
        with closing(self.connect(path)) as connection:
            response = connection.getresponse()
            body = response.read()
        assert response.status == 200, body
        return json.loads(body)

    def ask(self):
        """Which web worker answers. Servers may drop a connection as they replace one."""
        with suppress(ConnectionError):
            return self.get()["pid"]

    def signal(self, number):
        os.kill(self.master, number)

    def pids(self):
        """Every live process of this site, even orphans and daemons: they all work in its folder."""
        found = []
        for pid in psutil.pids():
            with suppress(psutil.Error):
                if pid != os.getpid() and psutil.Process(pid).cwd() == str(self.folder):
                    found.append(pid)
        return found

    def kill(self):
        """As a container's end does: nobody gets to see another die."""
        while pids := self.pids():
            for action in (psutil.Process.suspend, psutil.Process.kill):
                for pid in pids:
                    with suppress(psutil.Error):
                        action(psutil.Process(pid))
            self.until(lambda pids=pids: not any(map(is_alive, pids)), "killed processes to end")
        if self.process:
            self.process.wait()

    def ended(self):
        """Wait until no process is left, and return the server's exit status."""
        status = self.process.wait(PATIENCE)
        self.until(lambda: not self.pids(), "every process to end")
        return status

    def until(self, condition, what=None):
        return wait_until(condition, PATIENCE, what)

    # The queue, seen from outside

    @property
    def jobs(self):
        self._jobs = self._jobs or JobQueue(self.url)
        return self._jobs

    def put(self, *words):
        """Enqueue from a request."""
        return self.jobs.get(self.get("/".join(["/put", *words])))

    def run(self, *words):
        return self.put(*words).wait(timeout=PATIENCE)

    def hold(self, name="a", task="hold"):
        """Start a job that runs until `release`; return it and its process."""
        job = self.put(task, name)
        return job, self.started(name)

    def started(self, name="a", times=1):
        return self.until(lambda: self.noted("start", name)[times - 1 :], f"start {times} of {name}")[0]

    def release(self, *names):
        for name in names or ["a"]:
            (self.folder / f"{name}.go").touch()

    def finish(self, job, name="a"):
        """Let a held job succeed, and return how its earlier attempts ended."""
        self.release(name)
        assert reach(job, "succeeded", "failed", timeout=PATIENCE).state == "succeeded", job.errors
        return [attempt.outcome for attempt in job.errors]

    def registered(self, role=None):
        return [row for row in self.jobs.database.read(processes.registered) if role in (None, row.role)]

    def supervisor(self, other_than=None):
        """The pid of the server's supervisor, once there is exactly one."""

        def only():
            pids = [row.pid for row in self.registered("supervisor")]
            return len(pids) == 1 and pids[0] != other_than and is_alive(pids[0]) and pids[0]

        return self.until(only, "a single supervisor")

    def draining(self, pid):
        self.until(lambda: any(row.draining for row in self.registered("worker") if row.pid == pid), "the drain")
