"""One file to which every process appends what it does. Its order is the order in which things happened."""

import os
from collections import Counter
from functools import cache
from typing import NamedTuple

WIDTH = 128
"""A kill can cut a write where it crosses a page, which entries of this width never do."""


class Entry(NamedTuple):
    event: str
    kind: str
    key: str
    process: str
    detail: str

    @property
    def pid(self):
        return int(self.process.partition("-")[0])


@cache
def _open(pid):
    return os.open("ledger", os.O_WRONLY | os.O_APPEND), f"{pid}-{os.urandom(3).hex()}"


def write(event, kind, key="-", detail="-"):
    descriptor, process = _open(os.getpid())
    os.write(descriptor, f"{event} {kind} {key} {process} {detail}".ljust(WIDTH - 1).encode() + b"\n")


class Reader:
    def __init__(self, folder):
        self._path = folder / "ledger"
        self._path.touch()
        self.entries = []
        self.running = Counter()
        self.battered = set()
        """The unfinished jobs that have started three times or more."""
        self._starts = Counter()
        self.roles = []

    def catch_up(self):
        with self._path.open("rb") as file:
            file.seek(len(self.entries) * WIDTH)
            text = file.read().decode()
        new = [Entry(*text[at : at + WIDTH].split()) for at in range(0, len(text) - WIDTH + 1, WIDTH)]
        self.entries += new
        for entry in new:
            if entry.event == "role":
                self.roles.append(entry)
            elif entry.event == "start":
                self.running[entry.pid] += 1
                self._starts[entry.key] += 1
                if self._starts[entry.key] >= 3:
                    self.battered.add(entry.key)
            elif entry.event in ("done", "raised"):
                self.running[entry.pid] -= 1
                self.battered.discard(entry.key)
        return self
