import dataclasses
import inspect
import re

import inproc_queue
from inproc_queue import Attempt, Enqueuer, Job, JobQueue, Retention
from inproc_queue.definition import TaskOptions
from inproc_queue.options import RunKeywords, resolve


def test_the_reference_names_every_option_attribute_and_exception(pytestconfig, write):
    page = (pytestconfig.rootpath / "docs" / "reference.md").read_text(encoding="utf-8")
    names = {*TaskOptions.__annotations__, *RunKeywords.__annotations__, *Attempt.__struct_fields__}
    names |= {f"INPROC_QUEUE_{name.upper()}" for name in RunKeywords.__annotations__}
    names |= {*inspect.signature(JobQueue).parameters, *inspect.signature(Enqueuer.using).parameters}
    names |= {field.name for field in dataclasses.fields(Retention)}
    names |= {name for name in dir(Job) if not name.startswith("_")}
    names |= {name for name, it in vars(inproc_queue).items() if isinstance(it, type) and issubclass(it, Exception)}
    assert names - set(re.findall(r"\w+", page)) == {"self", "row", "references"}
    example = write("queue.toml", re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    assert [pool.threads for pool in resolve({"config": example}).workers] == [4, 1]
