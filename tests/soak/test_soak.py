"""A short soak, and proof that its audit can fail."""

from contextlib import nullcontext

import pytest

from tests.soak.app import RATE
from tests.soak.audit import audit
from tests.soak.chaos import soak
from tests.soak.ledger import Entry
from tests.support.postgres import Cluster


@pytest.mark.timeout(240)
@pytest.mark.parametrize(("mode", "database"), [("async", "sqlite"), ("fork", "postgres")])
def test_a_short_soak(request, tmp_path, mode, database):
    if database == "postgres":
        request.getfixturevalue("postgres_binaries")
    with Cluster() if database == "postgres" else nullcontext() as cluster:
        report = soak(tmp_path, mode=mode, jobs=1500, faults=8, seed=1, seconds=150, cluster=cluster)
    assert report.problems == {}, (tmp_path / "log").read_text()[-10_000:]
    assert report.figures["faults landed"] == 8 and report.figures["jobs acknowledged"] >= 1500


@pytest.mark.parametrize(
    ("lines", "violation"),
    [
        ("start plain j p -; start plain j q -; done plain j q -", None),  # p was killed.
        ("start plain j p -; raised plain j p -", "acknowledged jobs unfinished"),
        ("start plain j p -; start plain j q -; done plain j q -; done plain j p -", "jobs run twice at once"),
        ("start plain j p -; start plain j q -; done plain j q -; role worker - p -", "jobs run twice at once"),
        ("start limited a p 0; start limited b p 0; start limited j p 0; done limited j p -", "limits exceeded"),
        ("; ".join(["start rated j p 1.0; done rated j p -"] * (RATE + 1)), "limits exceeded"),
        ("start deduped j p 1; done deduped j p -; start deduped j p 2", "duplicates let through"),
        ("start merge j p -; done merge j p -", "jobs started before a dependency ended"),
        ("start stepped j p -; saved stepped j p -; effect stepped j p -; done stepped j p -", "saved steps repeated"),
        ("start tick j p -; done tick j p -", "schedule slots missed or doubled"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_audit_notices(lines, violation):
    _, violations = audit([Entry(*line.split()) for line in lines.split(";")], acknowledged=["j"], slots=0)
    assert [name for name, cases in violations.items() if cases] == ([violation] if violation else [])
