"""Every kind of connection that an app may lend, behind one synchronous face."""

import asyncio
import inspect
import sqlite3
from contextlib import ExitStack, contextmanager

import psycopg
import sqlalchemy
from psycopg.rows import dict_row
from sqlalchemy import orm
from sqlalchemy.ext import asyncio as async_sqlalchemy

TRANSACTIONAL = [
    *(f"sqlite sqlite3 {mode}" for mode in ("default", "DEFERRED", "IMMEDIATE", "EXCLUSIVE", "explicit")),
    *(f"sqlite pysqlite {form}" for form in ("connection", "session", "scoped")),
    *(f"sqlite aiosqlite {form}" for form in ("async-connection", "async-session")),
    *(f"postgres plain {form}" for form in ("sync", "explicit", "pipeline", "serializable", "async")),
    *(f"postgres psycopg {form}" for form in ("connection", "session", "async-connection", "async-session")),
    *(f"postgres asyncpg {form}" for form in ("async-connection", "async-session", "async-scoped")),
]
AUTOCOMMIT = [
    "sqlite sqlite3 autocommit",
    "sqlite pysqlite autocommit",
    "sqlite aiosqlite async-autocommit",
    "postgres plain autocommit",
    "postgres plain async-autocommit",
    "postgres psycopg autocommit",
    "postgres asyncpg async-autocommit",
]


class Lent:
    def __init__(self, kind, url, stack):
        _, driver, form = kind.split()
        self._stack, self._form = stack, form
        self._runner = stack.enter_context(asyncio.Runner())
        self._text = str
        opener = {"sqlite3": self._sqlite3, "plain": self._psycopg}.get(driver, self._sqlalchemy)
        self.connection = opener(url, driver)
        self._stack.callback(lambda: self._finish(self.connection.close()))
        if form == "pipeline":
            stack.enter_context(self.connection.pipeline())
        self._begin()

    def enqueue(self, task, *args, **options):
        return self.enqueue_many(task, [args], **options)[0]

    def enqueue_many(self, task, calls, **options):
        bound = task.using(connection=self.connection, **options)
        return self._finish((bound.aenqueue_many if "async" in self._form else bound.enqueue_many)(calls))

    def execute(self, sql):
        self._finish(self.connection.execute(self._text(sql)))

    def commit(self):
        self._finish(self.connection.commit())
        self._begin()

    def rollback(self):
        self._finish(self.connection.rollback())
        self._begin()

    def _begin(self):
        if self._form == "explicit":
            self.execute("BEGIN")

    def _finish(self, result):
        async def awaited():
            return await result

        return self._runner.run(awaited()) if inspect.iscoroutine(result) else result

    def _sqlite3(self, url, driver):
        level = {"default": "", "explicit": None, "autocommit": None}.get(self._form, self._form)
        connection = sqlite3.connect(url, isolation_level=level, timeout=30)
        connection.row_factory = lambda cursor, row: {"row": row}
        return connection

    def _psycopg(self, url, driver):
        kind = psycopg.AsyncConnection if "async" in self._form else psycopg.Connection
        autocommit = self._form.endswith(("autocommit", "explicit"))
        connection = self._finish(kind.connect(url, autocommit=autocommit, row_factory=dict_row))
        if self._form == "serializable":
            connection.isolation_level = psycopg.IsolationLevel.SERIALIZABLE
        return connection

    def _sqlalchemy(self, url, driver):
        self._text = sqlalchemy.text
        url = url.replace("://", f"+{driver}://") if "://" in url else f"sqlite+{driver}:///{url}"
        options = {"isolation_level": "AUTOCOMMIT"} if "autocommit" in self._form else {}
        create = async_sqlalchemy.create_async_engine if "async" in self._form else sqlalchemy.create_engine
        engine = create(url, **options)
        self._stack.callback(lambda: self._finish(engine.dispose()))
        match self._form:
            case "session":
                return orm.Session(engine)
            case "scoped":
                return orm.scoped_session(orm.sessionmaker(engine))
            case "async-session":
                return async_sqlalchemy.AsyncSession(engine)
            case "async-scoped":
                return async_sqlalchemy.async_scoped_session(async_sqlalchemy.async_sessionmaker(engine), int)
        return self._finish(engine.connect().start()) if "async" in self._form else engine.connect()


@contextmanager
def lend(kind, url):
    with ExitStack() as stack:
        yield Lent(kind, url, stack)
