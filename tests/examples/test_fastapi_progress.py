import json
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

EXAMPLE = "fastapi-progress"


@pytest.mark.parametrize("mode", ["async", "fork", "off"])
def test_the_same_task_uses_the_pool_in_every_mode(example, mode):
    example.uvicorn("primes:app", mode)
    if mode == "off":
        example.start("-m", "inproc_queue", "run", "primes:jobs")
    events = example.http.post("/searches?below=1000").json()["events"]
    news = [json.loads(line.removeprefix("data: ")) for line in example.http.get(events).text.split("\n") if line]
    assert news[-1] == {"state": "succeeded", "finished": True, "progress": 1, "result": 168}


def test_the_page_fills_its_bar(example):
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    example.uvicorn("primes:app")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto(example.url)
        page.fill("input", "10000")
        page.click("button")
        expect(page.locator("output")).to_have_text("1229 primes", timeout=40_000)
        expect(page.locator("progress")).to_have_js_property("value", 1)
