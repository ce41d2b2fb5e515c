"""The floor under any synced enqueue on SQLite: one row, one index entry, one commit."""

import os
import sqlite3
import threading

from benchmarks.systems import client

INSERT = "INSERT INTO jobs (task, arguments) VALUES ('noop', ?)"


class Client(client.Client):
    bulk_size = 1000

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.database = sqlite3.connect(os.environ["BENCH_URL"], check_same_thread=False)
        self.database.executescript("""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = FULL;
            CREATE TABLE jobs (id INTEGER PRIMARY KEY, task TEXT, arguments TEXT, state TEXT DEFAULT 'ready');
            CREATE INDEX ready ON jobs (task, id) WHERE state = 'ready';
        """)

    def enqueue(self, number: int) -> None:
        with self.lock, self.database:
            self.database.execute(INSERT, (f"[{number}]",))

    def enqueue_many(self, numbers: range) -> None:
        with self.database:
            self.database.executemany(INSERT, [(f"[{number}]",) for number in numbers])

    def waiting(self) -> int:
        return self.database.execute("SELECT count(*) FROM jobs").fetchone()[0]
