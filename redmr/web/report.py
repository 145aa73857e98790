"""A job's page as one file."""

from pathlib import Path

from redmr.protocol.status import Status
from redmr.web.pages import render
from redmr.web.views import Views


def save_report(path: str, views: Views, status: Status) -> None:
    view = views.job(status.id, whole_history=True)
    view["attempts"] = [views.with_log(status, attempt) for attempt in view["attempts"]]
    Path(path).write_text(render("job.html", view, live=False), encoding="utf-8")
