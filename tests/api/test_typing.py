import re

APP = """
from typing import assert_type

from inproc_queue import Job, JobQueue

jobs = JobQueue()

@jobs.task
def add(a: int, b: int = 0) -> int:
    return a + b

@jobs.task(retries=1)
async def greet(name: str) -> str:
    return name

assert_type(add(1), int)
assert_type(add.enqueue(1, b=2).wait(), int)
assert_type(add.enqueue_many([(1,)]), list[Job[int]])
assert_type(greet.using(delay=1).enqueue("x").result, str)

async def view() -> None:
    assert_type(await greet("x"), str)
    job = await greet.aenqueue("x")
    assert_type(await job.await_result(), str)
    assert_type(await job.acancel(), bool)
    assert_type((await job.arefresh()).result, str)
    await jobs.afind(state="ready")
    await greet.aenqueue(1)  # arg-type
    await jobs.aget(1)  # arg-type

add.enqueue("1")  # arg-type
add.enqueue()  # call-arg
add.using(delay=1).enqueue(1, c=2)  # call-arg
add.using(dealy=1)  # call-arg
jobs.task(retries="3")  # call-overload
jobs.running(thraeds=2)  # call-arg
"""


def test_mypy_catches_wrong_arguments_and_infers_results(write, python, pytestconfig):
    write("app.py", APP)
    root = pytestconfig.rootpath
    options = ["--strict", "--follow-imports=silent", f"--cache-dir={root / '.mypy_cache' / 'api'}"]
    report = python("-m", "mypy", *options, "app.py", status=1, MYPYPATH=str(root), PYTHONPATH="").stdout
    expected = [(str(n), line.partition("# ")[2]) for n, line in enumerate(APP.split("\n"), 1) if "# " in line]
    assert re.findall(r"app.py:(\d+): error: .*\[([\w-]+)\]", report) == expected, report
