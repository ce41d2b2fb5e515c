"""Finds stored jobs and schedules whose arguments do not fit the tasks that this process defines."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, count
from typing import NamedTuple

from msgspec import MsgspecError, Raw

from ..codec import encode, stored_text
from ..queue import JobQueue
from ..store import argument_scan, queries, schedules

JOB_BATCH_SIZE = 500
SCHEDULE_BATCH_SIZE = 20

_NULL = Raw(b"null")


class _StoredCall(NamedTuple):
    task: str
    owner_type: str
    """`job` or `schedule`."""
    owner_id: str
    args: Raw


@dataclass
class _TaskReport:
    sample: str
    cause: str
    counts: Counter[str] = field(default_factory=Counter)


def find_incompatible_jobs(jobs: JobQueue) -> list[str]:
    """Return one line per task that has unfinished jobs, failed jobs or schedules with which it cannot be called.

    Remote tasks and tasks that `jobs` does not define are skipped: another program may run them.
    """
    jobs.load_tasks()
    reports: dict[str, _TaskReport] = {}
    for call in chain(_iterate_jobs(jobs), _iterate_schedules(jobs)):
        definition = jobs.definitions.get(call.task)
        if definition is None or definition.remote:
            continue
        try:
            definition.signature.check_stored_call(stored_text(call.args))
        except (MsgspecError, ValueError, TypeError, RecursionError) as error:
            report = reports.setdefault(definition.name, _TaskReport(f"{call.owner_type} {call.owner_id}", str(error)))
            report.counts[call.owner_type] += 1
    return [_format_report(task, report) for task, report in sorted(reports.items())]


def _iterate_jobs(jobs: JobQueue) -> Iterator[_StoredCall]:
    read = jobs.database.read
    after_seq, max_seq = 0, read(queries.last_seq)
    while batch := read(argument_scan.fetch_batch, after_seq, max_seq, JOB_BATCH_SIZE):
        for row in batch:
            for full_row in read(argument_scan.fetch_long_arguments, row.id) if row.args == _NULL else [row]:
                yield _StoredCall(row.task, "job", row.id, full_row.args)
        after_seq = batch[-1].seq


def _iterate_schedules(jobs: JobQueue) -> Iterator[_StoredCall]:
    for offset in count(step=SCHEDULE_BATCH_SIZE):
        if not (batch := jobs.database.read(schedules.page, SCHEDULE_BATCH_SIZE, offset)):
            return
        for row in batch:
            if row.declared_by is None:  # A schedule that is declared in code is replaced or inactive after a deploy.
                yield _StoredCall(row.task, "schedule", repr(row.name), Raw(encode(row.draft().args)))


def _format_report(task: str, report: _TaskReport) -> str:
    totals = " and ".join(f"{total:,} {owner_type}{'s' * (total > 1)}" for owner_type, total in report.counts.items())
    cause = " ".join(report.cause.split())
    return f"{task} cannot be called with the stored arguments of {totals}; for example, {report.sample}: {cause}"
