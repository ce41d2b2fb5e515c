"""What a running job writes down: steps, progress and log lines. Each write names the run's claim."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from ..errors import ClaimLost
from . import flows
from .claims import Claimed
from .session import Session

LINES_OF_A_JOB = 1000
"""Older lines make way for new ones, since a job may be retried or snoozed without end."""


class Progress(Struct):
    seq: int
    claim: int
    progress: str


class LogLine(Struct, array_like=True, gc=False):
    attempt: int
    at: float
    level: str
    message: str


class NewLogLine(LogLine):
    seq: int
    claim: int


def demand_claim(tx: Session, run: Claimed) -> None:
    sql = "SELECT 1 FROM ipq_jobs WHERE seq = :seq AND claim = :claim {prepare}"
    if not tx.value(sql, seq=run.seq, claim=run.claim):
        raise ClaimLost(f"job {run.id} has been taken over by another process")


def step(session: Session, job: str, name: str) -> str | None:
    stored: str | None = session.value(
        "SELECT result FROM ipq_steps WHERE job = :job AND name = :name", job=job, name=name
    )
    return stored


def save_step(tx: Session, run: Claimed, name: str, result: str) -> None:
    demand_claim(tx, run)
    tx.execute(
        "INSERT INTO ipq_steps (job, name, result) VALUES (:job, :name, :result) ON CONFLICT DO NOTHING {prepare}",
        job=run.id,
        name=name,
        result=result,
    )


def add_to_flow(tx: Session, runs: Sequence[Claimed], added: Collection[str]) -> None:
    for run in runs:
        demand_claim(tx, run)
        flows.extend(tx, run.id, added)


def save_progress(session: Session, reports: Sequence[Progress]) -> None:
    session.execute(
        "UPDATE ipq_jobs SET progress = @progress FROM {rows} WHERE ipq_jobs.seq = @seq AND ipq_jobs.claim = @claim",
        reports,
    )


def save_logs(session: Session, lines: Sequence[NewLogLine]) -> None:
    session.execute(
        """DELETE FROM ipq_logs WHERE seq AMONG [
               SELECT old.seq FROM ipq_jobs AS j CROSS JOIN ipq_logs AS old
               WHERE j.seq IN :seqs AND old.job = j.id
               AND old.seq <= (SELECT seq FROM ipq_logs WHERE job = j.id ORDER BY seq DESC LIMIT 1 OFFSET :kept)]""",
        seqs={line.seq for line in lines},
        kept=LINES_OF_A_JOB,
    )
    session.execute(
        """INSERT INTO ipq_logs (job, attempt, at, level, message)
           SELECT j.id, @attempt, @at, @level, @message FROM {rows} CROSS JOIN ipq_jobs AS j
           WHERE j.seq = @seq AND j.claim = @claim""",
        lines,
    )


def logs(session: Session, job: str) -> list[LogLine]:
    return session.fetch(LogLine, "SELECT * FROM ipq_logs WHERE job = :job ORDER BY seq", job=job)
