"""Files that are restored after a crash get new inodes, or each other's, and must keep their commits."""

import os
import shutil
import sys

import pytest

from inproc_queue import JobQueue
from tests.sqlite.support import read_job_ids

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs extended attributes")


def test_copy_of_the_database_keeps_the_wal_that_it_was_copied_with(url, tmp_path, producer):
    job_ids = {producer.enqueue() for _ in range(3)}
    producer.kill()
    producer.wait()
    # The same state as a restore of all files in which the WAL happens to reuse its inode number.
    os.replace(shutil.copy2(url, tmp_path / "copy.db"), url)
    jobs = JobQueue(url)
    assert jobs.counts()["scheduled"] == 3
    jobs.close()
    assert read_job_ids(url) == job_ids


def test_copy_from_before_the_wal_was_created_does_not_get_it(jobs, echo, url, tmp_path, producer):
    job_id = echo.enqueue().id
    jobs.close()
    backup_path = shutil.copy2(url, tmp_path / "backup.db")
    if not os.listxattr(backup_path):
        pytest.skip("the filesystem has no extended attributes")
    producer.enqueue()
    producer.kill()
    producer.wait()
    os.replace(backup_path, url)
    assert {job_id, echo.enqueue().id} == read_job_ids(url)
