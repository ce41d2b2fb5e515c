"""Entering and exiting the `around` wrappers of one execution."""

import logging
from contextlib import AbstractContextManager
from types import TracebackType

from ..context import CurrentJob, Run
from ..errors import Abort, ConfigError, Snooze
from ..hooks import Wrapper
from ..store import runs
from . import verdicts

log = logging.getLogger("inproc_queue")


class WrapperStack:
    """Each wrapper receives the exception that decides the job's outcome, and cannot suppress it."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._entered: list[tuple[Wrapper, AbstractContextManager[object]]] = []

    def __enter__(self) -> None:
        job = CurrentJob(self._run)
        for wrapper in self._run.workplace.jobs.hooks.wrappers:
            try:
                self._entered.append((wrapper, _enter_wrapper(wrapper, job)))
            except BaseException as error:
                if wrapper.can_fail_job:
                    self.__exit__(type(error), error, error.__traceback__)
                    raise
                self._log_failure(wrapper)

    def __exit__(self, error_type: object, task_error: BaseException | None, traceback: TracebackType | None) -> None:
        run = self._run
        error = None if task_error is None else run.definition.select_error(task_error)
        wrapper_error = stop_error = None
        for wrapper, manager in reversed(self._entered):
            if run.stop and stop_error is None and _requires_stop_error(run, error):
                error = stop_error = verdicts.create_stop_error(run, error)
            try:
                if error is None:
                    manager.__exit__(None, None, None)
                else:
                    manager.__exit__(type(error), error, error.__traceback__)
            except BaseException as raised:
                selected = run.definition.select_error(raised)
                if selected is error:
                    continue
                overrides = error is None or (stop_error is None and isinstance(selected, Abort | Snooze))
                if wrapper.can_fail_job and overrides:
                    error, wrapper_error = selected, raised
                else:
                    self._log_failure(wrapper)
        if wrapper_error is not None:
            raise wrapper_error

    def _log_failure(self, wrapper: Wrapper) -> None:
        log.exception("The around wrapper %s failed in job %s (%s)", wrapper.name, self._run.id, self._run.task)


def _requires_stop_error(run: Run, error: BaseException | None) -> bool:
    return run.stop == runs.TIMEOUT or (error is None and run.stop != verdicts.SHUTDOWN)


def _enter_wrapper(wrapper: Wrapper, job: CurrentJob) -> AbstractContextManager[object]:
    manager = wrapper.create_manager(job)
    if not hasattr(manager, "__enter__"):
        raise ConfigError(
            f"the around wrapper {wrapper.name} must yield once or return a context manager, "
            f"but returned {type(manager).__name__}"
        )
    try:
        manager.__enter__()
    except RuntimeError as error:
        if error.args == ("generator didn't yield",):  # Raised by contextlib, which does not name the generator.
            raise ConfigError(f"the around wrapper {wrapper.name} returned without yielding") from None
        raise
    return manager
