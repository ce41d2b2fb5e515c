"""The app's own data. The queue keeps its jobs in another file."""

import sqlite3
from contextlib import closing

SCHEMA = """
    CREATE TABLE IF NOT EXISTS followers (user TEXT, inbox TEXT, PRIMARY KEY (user, inbox));
    CREATE TABLE IF NOT EXISTS posts (id TEXT PRIMARY KEY, user TEXT, text TEXT);
    CREATE TABLE IF NOT EXISTS statistics (day TEXT PRIMARY KEY, posts INTEGER, followers INTEGER);
"""


def query(sql, *values):
    with closing(sqlite3.connect("microblog.db", timeout=30, isolation_level=None)) as connection:
        connection.executescript(SCHEMA)
        connection.row_factory = sqlite3.Row
        return [dict(row) for row in connection.execute(sql, values)]
