"""Every action, clicked in Chromium."""

import socket
import threading
from contextlib import contextmanager

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright
from starlette.responses import HTMLResponse

from inproc_queue.dashboard import Dashboard, api
from inproc_queue.manage import searching
from tests.dashboard.conftest import program
from tests.support.waiting import reach

expect.set_options(timeout=30_000)


@pytest.fixture
def jobs(sqlite_jobs):
    return sqlite_jobs


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@contextmanager
def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],))
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def site(jobs, shop):
    """Behind a proxy that strips its prefix, changes the Host, and tells the app of neither."""
    dashboard = Dashboard(jobs, password="sesame")

    async def proxy(scope, receive, send):
        if not scope["path"].startswith("/behind/proxy/"):
            return await HTMLResponse("outside the prefix", 404)(scope, receive, send)
        headers = [(name, b"backend" if name == b"host" else value) for name, value in scope["headers"]]
        await dashboard(
            {**scope, "path": scope["path"].removeprefix("/behind/proxy"), "headers": headers}, receive, send
        )

    with serving(proxy) as address:
        yield f"{address}/behind/proxy/"


@pytest.fixture
def page(browser, site):
    context = browser.new_context(base_url=site, http_credentials={"username": "admin", "password": "sesame"})
    page, problems = context.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
    page.on("request", lambda request: request.url.startswith(site) or problems.append(request.url))
    yield page
    context.close()
    assert problems == []


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def in_dialog(page, name):
    press(page.get_by_role("dialog"), name)


def test_actions_on_a_job(page, jobs, shop):
    job = shop.echo.using(delay=3600).enqueue("hi")
    page.goto("jobs")
    row = page.locator(f"#job-{job.id}")
    for button, state in (("Run now", "ready"), ("Cancel", "cancelled"), ("Retry", "ready")):
        press(row, button)
        expect(row.locator(".state")).to_have_text(state)
        assert job.refresh().state == state
    row.get_by_role("link", name="echo").click()
    expect(page.locator("#why")).to_contain_text("No worker is running")
    press(page, "Delete")
    in_dialog(page, "Back")
    assert jobs.get(job.id)
    press(page, "Delete")
    in_dialog(page, "Delete")
    expect(page.get_by_role("heading", name="No jobs")).to_be_visible()
    assert jobs.get(job.id) is None


def test_actions_on_a_filter(page, jobs, shop, monkeypatch):
    monkeypatch.setattr(api, "ACTION_TIME", 0)
    monkeypatch.setattr(searching, "SEARCH_TIME", 0)
    shop.echo.using(delay=3600).enqueue_many([("needle",)] * 600)
    shop.echo.enqueue_many([("hay",)] * 2500)
    page.goto("jobs")
    page.keyboard.press("/")
    page.keyboard.type("needle\n")
    expect(page.locator("tbody tr")).to_have_count(50)
    press(page, "Run all now")
    expect(page.get_by_role("status")).to_have_text("Released 600 jobs")
    press(page, "Cancel all")
    in_dialog(page, "Cancel all")
    expect(page.get_by_role("status")).to_have_text("Cancelled 600 jobs")
    press(page, "Retry all")
    expect(page.get_by_role("status")).to_have_text("Retried 600 jobs")
    press(page, "Delete all")
    in_dialog(page, "Delete all")
    expect(page.get_by_role("status")).to_have_text("Deleted 600 jobs")
    assert jobs.where().count() == jobs.counts()["ready"] == 2500


def test_enqueue_and_filter(page, jobs, shop):
    shop.mail.enqueue("a@example.com")
    page.goto("jobs")
    press(page, "Enqueue a job")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Task").select_option("echo")
    in_dialog(page, "Enqueue")
    expect(dialog.get_by_role("alert")).to_contain_text("'text'")
    dialog.get_by_label("Keyword arguments").fill('{"text": 9007199254740993}')
    in_dialog(page, "Enqueue")
    expect(page.locator("tbody tr")).to_have_count(2)
    assert jobs.find(task="echo")[0].kwargs == {"text": 9007199254740993}
    page.get_by_role("search").get_by_label("Queue").select_option("mail")
    expect(page.locator("tbody tr")).to_have_count(1)


def test_queues(page, jobs, shop):
    job = shop.echo.using(queue="eu/mail #1").enqueue("hi")
    page.goto("queues")
    row = page.get_by_role("row").filter(has_text="eu/mail #1")
    row.get_by_role("button", name="Pause").focus()
    page.keyboard.press("Enter")
    expect(row.locator(".paused")).to_be_visible()
    expect(row.get_by_role("button", name="Resume")).to_be_focused()
    press(row, "Resume")
    expect(row.locator(".paused")).to_have_count(0)
    press(row, "Limits")
    page.get_by_label("Jobs at once").fill("3")
    page.get_by_label("Starts").fill("10")
    page.keyboard.press("Enter")
    expect(row.locator(".tag")).to_have_text(["3 at once", "10 per 1 s"])
    press(row, "Limits")
    page.get_by_label("Starts").clear()
    in_dialog(page, "Save")
    expect(row.locator(".tag")).to_have_text(["3 at once"])
    press(row, "Empty")
    in_dialog(page, "Empty")
    expect(page.get_by_role("status")).to_have_text("Deleted 1 job")
    assert jobs.get(job.id) is None


def test_schedules(page, jobs, shop):
    jobs.schedules.set("digest", shop.echo, every=3600, args=("hi",))
    page.goto("schedules")
    row = page.locator("#schedule-digest")
    press(row, "Run now")
    expect(row).not_to_contain_text("never")
    press(row, "Pause")
    expect(row.locator(".paused")).to_be_visible()
    press(row, "Resume")
    expect(row.locator(".paused")).to_have_count(0)
    press(row, "Edit")
    page.get_by_label("Cron expression").fill("0 3 * * *")
    page.get_by_label("Interval").clear()
    in_dialog(page, "Save")
    expect(row).to_contain_text("0 3 * * *")
    press(row, "Remove")
    in_dialog(page, "Remove")
    expect(page.get_by_role("heading", name="No schedules")).to_be_visible()
    assert (jobs.schedules.all(), jobs.counts()["ready"]) == ([], 1)


def test_failures(page, jobs, shop):
    shop.failed("order 1 is late", "order 2 is late", "disk full", "no route")
    page.goto("failures")
    press(page.get_by_role("row").filter(has_text="is late"), "Retry")
    expect(page.locator("tbody tr")).to_have_count(2)
    press(page.get_by_role("row").filter(has_text="disk full"), "Delete")
    in_dialog(page, "Delete")
    expect(page.locator("tbody tr")).to_have_count(1)
    press(page, "Retry all")
    expect(page.get_by_role("heading", name="No failures")).to_be_visible()
    assert jobs.where().count() == jobs.counts()["ready"] == 3


def test_pages_update_without_disturbing_the_reader(page, jobs, shop):
    page.goto("jobs")
    page.get_by_label("Search").fill("half typed")
    with jobs.running():
        job = reach(shop.hold.enqueue("a"), "running")
        expect(page.locator(f"#job-{job.id} progress")).to_have_attribute("value", "0.25")
        expect(page.get_by_label("Search")).to_have_value("half typed")
        page.get_by_role("link", name="Processes").click()
        page.get_by_role("link", name="hold").click()
        page.locator("summary").click()
        shop.release.set()
        expect(page.locator("#result")).to_be_visible()
        expect(page.locator("details")).to_have_attribute("open", "")
    page.context.set_offline(True)
    expect(page.locator("#live")).to_have_text("Offline")
    press(page, "Offline")
    expect(page.locator("#live")).to_have_text("Paused")


def test_job_text_stays_text_and_fits_a_phone(page, jobs, shop):
    text = """"><img src=x id=injected><script>document.title='injected'</script>'""" + "w" * 100
    [failed] = shop.failed(text)
    odd = jobs.remote(text, queue=text)
    job = odd.using(after=odd.enqueue(**{text: text})).enqueue(text)
    jobs.schedules.set(text, odd, every=60, args=(text,))
    page.set_viewport_size({"width": 360, "height": 700})
    for path in ("", "jobs", "queues", "failures", "schedules", f"jobs/{failed.id}", f"jobs/{job.id}"):
        page.goto(path)
        expect(page.locator("main")).to_contain_text("<img src=x id=injected>")
        assert page.locator("#injected").count() == 0
        assert page.locator("html").evaluate("html => html.scrollWidth") <= 360, path


def test_the_theme_follows_the_system_until_it_is_switched(page):
    body = page.locator("body")
    page.emulate_media(color_scheme="dark")
    page.goto("")
    expect(body).to_have_css("background-color", "rgb(15, 17, 22)")
    press(page, "Switch between light and dark")
    page.reload()
    expect(body).to_have_css("background-color", "rgb(246, 247, 249)")


def test_another_site_cannot_act_with_the_browsers_password(browser, site, shop):
    job = shop.echo.enqueue("hi")
    form = f'<form method="post" action="{site}api/jobs/{job.id}/cancel"><button>Win</button></form>'
    with serving(HTMLResponse(form)) as elsewhere, browser.new_context() as context:
        page = context.new_page()
        page.goto(site.replace("://", "://admin:sesame@") + "queues")
        press(page.locator("#queue-mail"), "Pause")
        expect(page.locator(".paused")).to_be_visible()
        page.goto(elsewhere)
        press(page, "Win")
        expect(page.locator("body")).to_contain_text("refused from other sites")
    assert job.refresh().state == "ready"
