import pytest

from tests.postgres.app import App


@pytest.fixture
def app(url):
    app = App(url)
    app.jobs.database.check()
    yield app
    app.jobs.close()
