"""The faults, and the choice of their victims among this run's own processes."""

import random
import signal
import time
from collections import Counter
from contextlib import suppress

import psutil

from tests.support.strays import survivors

SIGNALS = {"KILL": 4, "TERM": 2, "STOP": 2, "HUP": 1}
ON_ROLES = {
    "async": {"queue host": 6, "web worker": 2},
    "fork": {"queue worker": 4, "web worker": 2, "supervisor": 1.5, "dispatcher": 1},
}
ON_MASTER = {"HUP": 6, "STOP": 1, "TERM": 1.5, "KILL": 1.5}
ON_POSTGRES = {"restart": 4, "cut": 8}


class Faults:
    def __init__(self, server, ledger, mode, seed, cluster=None):
        self.landed = Counter()
        self._server, self._ledger, self._cluster = server, ledger, cluster
        self._dice = random.Random(f"{seed} {mode}")
        self._weights = {(name, role): a * b for name, a in SIGNALS.items() for role, b in ON_ROLES[mode].items()}
        self._weights |= {(name, "master"): weight for name, weight in ON_MASTER.items()}
        if cluster:
            self._weights |= {(name, "database"): weight for name, weight in ON_POSTGRES.items()}
        self._frozen = {}
        self._draw()

    def strike(self):
        """Try the next fault. It stays the next until it has found a victim, so a seed fixes their order."""
        name, role = self._next
        if self._ledger.catch_up().battered:  # The queue would rightly fail a job that was killed five times.
            return False
        if not (self._upset_database(name) if role == "database" else self._signal(name, role)):
            return False
        self.landed[self._next] += 1
        self._draw()
        return True

    def thaw(self, *, everything=False):
        for process, until in list(self._frozen.items()):
            if everything or time.monotonic() >= until:
                del self._frozen[process]
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def _draw(self):
        (self._next,) = self._dice.choices(list(self._weights), list(self._weights.values()))
        self._choice, self._freeze = self._dice.random(), self._dice.uniform(0.1, 1.5)

    def _signal(self, name, role):
        with suppress(psutil.NoSuchProcess):
            if victims := self._find(role):
                victim = victims[int(self._choice * len(victims))]
                victim.send_signal(signal.Signals[f"SIG{name}"])
                if name == "STOP":
                    self._frozen[victim] = time.monotonic() + self._freeze
                return True
        return False

    def _find(self, role):
        ours = survivors(self._server.folder)
        master = self._server.master.pid
        if role == "master":
            return [process for process in ours if process.pid == master and process.children()]
        if role == "web worker":
            return [process for process in ours if process.ppid() == master]
        kind = "worker" if role.startswith("queue") else role
        pids = {entry.pid for entry in self._ledger.roles if entry.kind == kind}
        found = [process for process in ours if process.pid in pids]
        return [process for process in found if self._ledger.running[process.pid]] or found

    def _upset_database(self, name):
        if name == "cut":
            others = "backend_type = 'client backend' AND pid <> pg_backend_pid()"
            return bool(self._cluster.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}"))
        self.thaw(everything=True)  # A restart waits for clients to take their last message.
        self._cluster.stop()
        self._cluster.start()
        return True
