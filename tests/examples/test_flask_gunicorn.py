import pytest

EXAMPLE = "flask-gunicorn"


@pytest.mark.parametrize("mode", ["async", "fork", "off"])
def test_a_job_has_the_factorys_app(example, mode):
    example.environment["FLASK_SITE_NAME"] = "Teashop"
    example.gunicorn(mode=mode)
    if mode == "off":
        example.start("-m", "inproc_queue", "run", "signup:create_queue()")
    status = example.http.post("/signup", data={"address": "ada@example.com"}).json()["status"]
    assert example.answer(status, "result") == "Welcome to Teashop, ada@example.com"
    assert example.http.get("/jobs/unknown").status_code == 404
