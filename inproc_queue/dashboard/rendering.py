"""Turning a page's facts into HTML, and serving the three files that it links to."""

from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from starlette.responses import HTMLResponse, Response

from ..manage import wording
from ..manage.actions import ACTIONS
from ..store.records import STATES
from .exchange import Exchange

HERE = Path(__file__).parent
ASSETS = {"app.css": "text/css", "app.js": "text/javascript", "icon.svg": "image/svg+xml"}
LONGEST_BLOCK = 50_000


def render(exchange: Exchange, page: str, status: int = 200, **facts: Any) -> Response:
    # Counted on the path as the browser has it, where an escaped slash is not a folder.
    raw_path: bytes = exchange.request.scope.get("raw_path") or b""
    root = "../" * (exchange.path.count("/") - raw_path.lower().count(b"%2f") - 1) or "./"

    def link(path: str = "", **parameters: object) -> str:
        query = urlencode({name: value for name, value in parameters.items() if value})
        return f"{root}{path}?{query}" if query else root + path

    html = _templates().get_template(f"{page}.html")
    return HTMLResponse(html.render(facts, page=page, link=link, status=status, read_only=exchange.read_only), status)


@cache
def asset(name: str) -> bytes:
    return (HERE / "static" / name).read_bytes()


@cache
def _templates() -> Environment:
    loader = FileSystemLoader(HERE / "templates")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, auto_reload=False, trim_blocks=True
    )
    version = sha256(b"".join(map(asset, ASSETS))).hexdigest()[:10]
    environment.globals.update(STATES=STATES, ACTIONS=ACTIONS.values(), version=version)
    environment.filters.update(
        number="{:,}".format,
        counted=wording.counted,
        span=wording.span,
        relative=wording.relative,
        stamp=wording.stamp,
        pretty=_pretty,
        fraction=_fraction,
        segment=lambda name: quote(name, safe=""),
        json=lambda value: msgspec.json.encode(value).decode(),
    )
    return environment


def _pretty(value: object) -> str:
    text = msgspec.json.format(msgspec.json.encode(value)).decode()
    return text if len(text) <= LONGEST_BLOCK else f"{text[:LONGEST_BLOCK]}\n... (the API has the rest)"


def _fraction(progress: Any) -> float | None:
    """How far along a job is, if it reports a number from 0 to 1, or `done` and `total`."""
    done, total = (progress.get("done"), progress.get("total")) if isinstance(progress, dict) else (progress, 1)
    if isinstance(done, int | float) and isinstance(total, int | float) and 0 <= done <= total and 0 < total < 1e18:
        return done / total
    return None
