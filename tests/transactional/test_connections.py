"""With every kind of connection, a job exists if and only if the app's transaction commits."""

import pytest

from inproc_queue import ConfigError, Dedupe, JobNotFound
from tests.postgres.app import App
from tests.transactional.connections import AUTOCOMMIT, TRANSACTIONAL, lend

AWKWARD = "100% %s %(now)s :now $1 ? 'quoted' \\ \"é\" \0 😀 ]"
LARGE = AWKWARD * 2000


@pytest.fixture
def url(request, kind):
    return request.getfixturevalue(f"{kind.split()[0]}_url")


def enqueue_all_sorts(app, lent, folder):
    """Return each job with the result that it should have."""
    plain = lent.enqueue(app.echo, AWKWARD, priority=-1)
    many = lent.enqueue_many(app.echo, [(1,), (LARGE,), (None,)])
    limited = lent.enqueue_many(app.alone, [(n % 2, str(folder)) for n in range(4)])
    unique = lent.enqueue(app.echo, "first", dedupe=AWKWARD)
    assert lent.enqueue(app.echo, "second", dedupe=AWKWARD) == unique
    latest = lent.enqueue(app.echo, "old", dedupe=Dedupe("latest", keep_latest=True))
    assert lent.enqueue(app.echo, LARGE, dedupe=Dedupe("latest", keep_latest=True)) == latest
    last = lent.enqueue(app.dependencies, after=[plain, unique], delay=0.01)
    return {
        plain: AWKWARD,
        **dict(zip(many, [1, LARGE, None], strict=True)),
        **dict.fromkeys(limited),
        unique: "first",
        latest: LARGE,
        last: [AWKWARD, "first"],
    }


def assert_all_run(app, expected):
    assert sum(app.jobs.counts().values()) == len(expected)
    with app.jobs.running():
        assert {job: job.wait(30) for job in expected} == expected
    assert app.jobs.counts()["succeeded"] == sum(app.jobs.counts().values()) == len(expected)


@pytest.mark.parametrize("kind", TRANSACTIONAL)
def test_jobs_share_the_fate_of_the_transaction(app, url, kind, tmp_path):
    with lend(kind, url) as lent:
        lent.execute("CREATE TABLE orders (id INTEGER)")
        lent.commit()
        for first in ({}, {"dedupe": "key"}):  # Each may be what begins the transaction.
            lent.enqueue(app.echo, **first)
            enqueue_all_sorts(app, lent, tmp_path)
            lent.rollback()
            assert app.jobs.find() == []

        lent.execute("INSERT INTO orders VALUES (1)")
        with pytest.raises(JobNotFound):
            lent.enqueue(app.echo, after="0" * 32)
        expected = enqueue_all_sorts(app, lent, tmp_path)
        assert app.jobs.find() == []
        lent.commit()
    assert app.jobs.database.read(lambda session: session.value("SELECT count(*) FROM orders")) == 1
    assert_all_run(app, expected)


@pytest.mark.parametrize("kind", AUTOCOMMIT)
def test_without_a_transaction_each_enqueue_commits(app, url, kind, tmp_path):
    with lend(kind, url) as lent:
        with pytest.raises(JobNotFound):
            lent.enqueue(app.echo, after="0" * 32)
        assert_all_run(app, enqueue_all_sorts(app, lent, tmp_path))


@pytest.mark.parametrize("kind", ["sqlite sqlite3 default", "sqlite sqlite3 explicit", "postgres plain sync"])
@pytest.mark.parametrize("first_try", ["commit", "rollback"])
def test_the_first_use_of_the_queue_may_be_inside_a_transaction(url, kind, first_try):
    app = App(url)
    with lend(kind, url) as lent:
        lent.execute("CREATE TABLE orders (id INTEGER)")
        lent.execute("INSERT INTO orders VALUES (1)")
        first = lent.enqueue(app.echo, 1)
        getattr(lent, first_try)()
        second = lent.enqueue(app.echo, 2, dedupe="key")
        lent.commit()
    assert_all_run(app, {first: 1, second: 2} if first_try == "commit" else {second: 2})
    app.jobs.close()


@pytest.mark.parametrize(
    "kind",
    [
        "sqlite sqlite3 default",
        "sqlite aiosqlite async-session",
        "postgres plain sync",
        "postgres asyncpg async-session",
    ],
)
@pytest.mark.parametrize("has_a_queue", [False, True])
def test_another_database_is_refused_and_its_transaction_goes_on(url, kind, has_a_queue, tmp_path, cluster):
    there = App(url)
    if has_a_queue:
        there.jobs.database.check()
    other_url = cluster.new_database()
    with lend(kind, url) as lent:
        for app in (App(tmp_path / "other.db"), App(other_url)):
            app.jobs.database.check()
            with pytest.raises(ConfigError, match="not to the queue's database"):
                lent.enqueue(app.echo)
            assert app.jobs.find() == []
            app.jobs.close()
        lent.execute("CREATE TABLE orders (id INTEGER)")
        lent.commit()
    assert there.jobs.find() == []
    there.jobs.close()
    cluster.drop_database(other_url)
