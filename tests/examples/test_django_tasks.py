import pytest

from tests.frameworks.project import needs_django_6

EXAMPLE = "django-tasks"

pytestmark = needs_django_6


@pytest.mark.parametrize("server", ["gunicorn", "uvicorn"])
@pytest.mark.parametrize("mode", ["async", "fork", "off"])
def test_a_vote_is_counted(example, server, mode):
    assert example.run("manage.py", "migrate").returncode == 0
    assert not (example.folder / "inproc-queue.db").exists()
    if server == "gunicorn":
        example.gunicorn(mode=mode)
    else:
        example.uvicorn("mysite.asgi:application", mode)
    if (server, mode) == ("gunicorn", "off"):
        example.start("manage.py", "runjobs", "--threads", "2", "--no-recurring")
    elif mode == "off":
        example.environment["DJANGO_SETTINGS_MODULE"] = "mysite.settings"
        example.start("-m", "inproc_queue", "run", "inproc_queue.integrations.django:jobs")
    for expected in (1, 2):
        assert example.answer(example.http.post("/votes/tea").json()["status"], "votes") == expected
    assert example.http.get("/counts/unknown").status_code == 404


def test_its_own_test_passes_without_the_real_queue(example):
    done = example.run("manage.py", "test")
    assert (done.returncode, "Ran 1 test" in done.stdout) == (0, True), done.stdout
    assert not (example.folder / "inproc-queue.db").exists()


def test_mistakes_are_named(example):
    done = example.run("-m", "inproc_queue", "run", "inproc_queue.integrations.django:jobs")
    assert (done.returncode, "set DJANGO_SETTINGS_MODULE" in done.stdout) == (1, True), done.stdout
    done = example.run("manage.py", "runjobs", "--threads", "none")
    assert (done.returncode, "--threads must be" in done.stdout) == (1, True), done.stdout
    with (example.folder / "mysite/settings.py").open("a") as settings:
        settings.write("del TASKS\n")
    done = example.run("manage.py", "runjobs")
    assert (done.returncode, "is the BACKEND in TASKS" in done.stdout) == (1, True), done.stdout
