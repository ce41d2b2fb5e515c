import re

import pytest

from tests.support.waiting import wait_until
from tests.test_docs import ROOT, write_out

EXAMPLE = None


@pytest.mark.parametrize("mode", ["async", "fork"])
def test_the_first_example_works_under_gunicorn(example, mode):
    write_out(ROOT / "README.md", example.folder)
    example.gunicorn("--workers", "2", "myapp:app", mode=mode)
    path = f"/jobs/{example.http.post('/greet/Ada').json()['id']}"
    wait_until(lambda: example.http.get(path).is_success, 40)  # Its wait of five seconds can end on a busy machine.
    assert example.answer(path, "result") == "Hello, Ada"


def test_its_dashboard_finds_its_templates_and_files(example):
    write_out(ROOT / "README.md", example.folder)
    (example.folder / "watched.py").write_text(
        "from inproc_queue.dashboard import Dashboard\n"
        "from myapp import app, jobs\n"
        "site = Dashboard(jobs, password='for this test').beside(app, '/queue')\n"
    )
    example.gunicorn("watched:site")
    example.http.auth = ("admin", "for this test")
    example.http.post("/greet/Ada")
    assert "myapp.greet" in example.http.get("/queue/jobs?state=", follow_redirects=True).text
    stylesheet = re.search(r'href="([^"]+\.css[^"]*)"', example.http.get("/queue/").text)[1]
    assert example.http.get(f"/queue/{stylesheet}").is_success
