from flask import Flask

from inproc_queue.integrations.flask import init_app

from .accounts import blueprint
from .extensions import jobs


def create_app():
    app = Flask(__name__)
    app.config["SITE_NAME"] = "Example"
    app.config.from_prefixed_env()
    app.register_blueprint(blueprint)
    init_app(app, jobs)
    return app


def create_queue():
    """For a standalone worker, where no web server calls the factory."""
    create_app()
    return jobs
