"""Reads and restores databases through their drivers, independently of the code under test."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg

DUMP_DIRECTORY = Path(__file__).with_name("dumps")

TABLE_QUERIES = {
    "sqlite": "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'ipq_*'",
    "postgres": "SELECT tablename AS name FROM pg_tables WHERE schemaname = current_schema()",
}
SCHEMA_QUERIES = {
    "sqlite": [
        "PRAGMA page_size",
        "PRAGMA journal_mode",
        """SELECT t.name AS table_name, c.* FROM sqlite_master AS t, pragma_table_xinfo(t.name) AS c
           WHERE t.type = 'table' AND t.name GLOB 'ipq_*'""",
        "SELECT type, name, tbl_name, sql FROM sqlite_master WHERE type <> 'table' AND tbl_name GLOB 'ipq_*'",
    ],
    "postgres": [
        """SELECT table_name, column_name, data_type, collation_name, is_nullable, column_default, identity_generation
           FROM information_schema.columns WHERE table_schema = current_schema()""",
        "SELECT relname, relkind, reloptions FROM pg_class WHERE relnamespace = current_schema()::regnamespace",
        "SELECT indexdef FROM pg_indexes WHERE schemaname = current_schema()",
        """SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint
           WHERE connamespace = current_schema()::regnamespace""",
        "SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = current_schema()::regnamespace",
    ],
}


def get_dialect(url):
    return "postgres" if url.startswith("postgresql://") else "sqlite"


def connect(url):
    return psycopg.connect(url) if get_dialect(url) == "postgres" else sqlite3.connect(url)


def execute_script(url, script):
    with closing(connect(url)) as connection:
        (connection.execute if get_dialect(url) == "postgres" else connection.executescript)(script)
        connection.commit()


def restore_dump(url):
    """Fill the empty database at `url` with the schema and rows that release 0.1 wrote."""
    execute_script(url, (DUMP_DIRECTORY / f"{get_dialect(url)}.sql").read_text(encoding="utf-8"))


def load_manifest(url):
    """Return the dump's time, job ids and lock files, and what the public API of release 0.1 returned for it."""
    return json.loads((DUMP_DIRECTORY / f"{get_dialect(url)}.json").read_text(encoding="utf-8"))


def query_rows(url, sql):
    with closing(connect(url)) as connection:
        cursor = connection.execute(sql)
        columns = [column[0] for column in cursor.description]
        return sort_rows(dict(zip(columns, row, strict=True)) for row in cursor)


def sort_rows(rows):
    return sorted(rows, key=repr)


def read_tables(url):
    """Return every row of the queue's tables, by table name."""
    names = [row["name"] for row in query_rows(url, TABLE_QUERIES[get_dialect(url)])]
    return {name: query_rows(url, f"SELECT * FROM {name}") for name in names}


def read_schema(url):
    return [query_rows(url, sql) for sql in SCHEMA_QUERIES[get_dialect(url)]]
