from flask import Blueprint, abort, current_app, request, url_for

from .extensions import jobs

blueprint = Blueprint("accounts", __name__)


@jobs.task(queue="mail")
def send_welcome(address: str) -> str:
    text = f"Welcome to {current_app.config['SITE_NAME']}, {address}"
    current_app.logger.info("A real app would send this: %r", text)
    return text


@blueprint.post("/signup")
def sign_up():
    job = send_welcome.enqueue(request.form["address"])
    return {"status": url_for(".status", job_id=job.id)}, 202


@blueprint.get("/jobs/<job_id>")
def status(job_id):
    job = jobs.get(job_id) or abort(404)
    return {"state": job.state, "result": job.result if job.state == "succeeded" else None}
