"""Running the queue inside gunicorn, from one line of gunicorn.conf.py."""

import inspect
import itertools
import os
import signal
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Unpack

from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter

from .. import loading, logs
from ..errors import ConfigError
from ..lookout import Lookout
from ..options import RunKeywords, resolve
from ..queue import JobQueue
from ..runtime.embedding import Host
from ..store.sqlite_file import hand_over_new_files
from .gunicorn_worker import Gunicorn, error_handlers

_until_reload: dict[str, RunKeywords] = {}
"""From a config file, which runs again on HUP, perhaps without the line."""
_for_good: dict[str, RunKeywords] = {}
"""From a module or a script, which does not."""
_releases = itertools.count(1)


def install(target: str, **options: Unpack[RunKeywords]) -> None:
    """Run the queue `target`, such as "myapp:jobs", in this server. Hooks above and below the line still run."""
    loading.check_target(target)
    resolve(options)
    if isinstance(config := options.get("config"), str | os.PathLike):  # gunicorn has yet to change folder.
        options["config"] = os.path.abspath(os.path.expanduser(config))
    callers = [info.frame for info in inspect.stack(context=0)]
    if any(frame.f_code is BaseApplication.wsgi.__code__ for frame in callers):
        raise ConfigError("install() was called while gunicorn loaded the app, too late; put it in gunicorn.conf.py")
    module = next((frame.f_globals.get("__name__") for frame in callers if frame.f_code.co_name == "<module>"), None)
    (_until_reload if module == "__config__" else _for_good)[target] = options
    _wrap_setup()
    Lookout.server_is_booting = True


def _wrap_setup() -> None:
    """`Arbiter.setup` sees the finished configuration, at boot and after each HUP. No documented hook does."""
    setup = getattr(Arbiter, "setup", None)
    if setup is None:
        raise ConfigError("this version of gunicorn has no Arbiter.setup, which inproc-queue needs")
    if setup.__module__ == __name__:
        return

    def wrapped(arbiter: Any, app: Any) -> None:
        _add_hooks(app.cfg, _for_good | _until_reload, next(_releases))
        _until_reload.clear()
        setup(arbiter, app)

    Arbiter.setup = wrapped


def _add_hooks(cfg: Any, installs: dict[str, RunKeywords], release: int) -> None:
    users_post_fork, users_post_worker_init = cfg.post_fork, cfg.post_worker_init

    def post_fork(arbiter: Any, worker: Any) -> None:
        if os.geteuid() == 0 and cfg.uid != 0:  # What a preloaded app enqueued, it did as root.
            hand_over_new_files(cfg.uid, cfg.gid)
        users_post_fork(arbiter, worker)

    def post_worker_init(worker: Any) -> None:
        users_post_worker_init(worker)
        logs.make_visible(error_handlers())
        for target, options in installs.items():
            try:
                jobs = loading.load_queue(target)
            except ConfigError as error:
                if cfg.reload and isinstance(error.__cause__, SyntaxError):  # gunicorn waits for the fix.
                    continue
                raise
            _embed(worker, jobs, target, options, release)

    cfg.set("post_fork", post_fork)
    cfg.set("post_worker_init", post_worker_init)


def _embed(worker: Any, jobs: JobQueue, target: str, keywords: RunKeywords, release: int) -> None:
    hosts: dict[Gunicorn, Host] = {}
    options = dict(keywords)

    def make_host(loop: Any = None) -> Host:
        server = Gunicorn(worker, release)
        hosts[server] = Host(jobs, resolve(options), server, target=target, loop=loop)
        return hosts[server]

    if asgi := _switch_on_lifespan(worker):
        from . import lifespan

        attribute, was_on = asgi
        lifespan.embedded[jobs] = options
        setattr(worker, attribute, lifespan.with_host(getattr(worker, attribute), make_host, tell_app=was_on))
    else:
        make_host().prepare()
    run, users_worker_int = worker.run, worker.cfg.worker_int

    def worker_int(worker: Any) -> None:
        with suppress(ValueError):  # The reloader calls this from its own thread.
            _ignore_stop_signals()  # Already, or a second SystemExit could land just ahead of the drain.
        users_worker_int(worker)

    def run_then_drain() -> None:
        try:
            for host in hosts.values():  # An ASGI worker's is made, and started, by the lifespan.
                host.start()
            run()
        except Exception:
            for server in hosts:
                server.has_failed = True
            raise
        finally:
            _drain(hosts.values())

    worker.cfg.set("worker_int", worker_int)
    worker.run = run_then_drain


def _switch_on_lifespan(worker: Any) -> tuple[str, bool] | None:
    """For an ASGI worker, return the attribute that holds its app, and whether that app expects lifespan events."""
    if any(kind.__name__ == "UvicornWorker" for kind in type(worker).__mro__):
        was, worker.config.lifespan = worker.config.lifespan, "on"
        return "wsgi", was != "off"
    if hasattr(worker, "asgi"):
        was = worker.cfg.asgi_lifespan
        worker.cfg.set("asgi_lifespan", "on")
        return "asgi", was != "off"
    return None


def _ignore_stop_signals() -> None:
    """The master repeats its TERM, and Ctrl-C brings INT and QUIT; its KILL bounds the drain."""
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, lambda number, frame: None)


def _drain(hosts: Iterable[Host]) -> None:
    _ignore_stop_signals()
    for host in hosts:
        while not host.is_finished:
            with suppress(SystemExit):  # gevent delivers the one that a signal has queued.
                host.stop()
