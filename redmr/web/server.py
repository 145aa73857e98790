"""Serving the pages."""

import ipaddress
import logging
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, urlsplit

import flask
import msgspec
import prometheus_client
from waitress.server import create_server

from redmr.errors import JobError, redact
from redmr.ledger.connection import RedisError
from redmr.system import threads
from redmr.web.metrics import FleetCollector
from redmr.web.pages import render
from redmr.web.views import Views

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; script-src 'self'; connect-src 'self'; img-src data:; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def _text(message: str, status: int) -> flask.Response:
    return flask.Response(message + "\n", status, mimetype="text/plain")


def _is_address(host: str) -> bool:
    try:
        return bool(ipaddress.ip_address(host))
    except ValueError:
        return False


def create_app(views: Views, token: str, allowed_hosts: Sequence[str] = ()) -> flask.Flask:
    app = flask.Flask("redmr.web")
    allowed = {"localhost", *map(str.lower, allowed_hosts)}

    def cookie_name() -> str:
        return f"redmr-{flask.request.environ['SERVER_PORT']}"  # cookies are shared between a host's ports

    @app.before_request
    def check_host_and_token() -> flask.Response | None:
        request = flask.request
        # Against DNS rebinding: another site can point its own name at this server, but it cannot use a bare address.
        host = urlsplit(f"//{request.host}").hostname or ""
        if host not in allowed and not _is_address(host):
            return _text("This host name is not allowed; start the page with --allow-host NAME.", 400)
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        given = request.args.get("token") or bearer or request.cookies.get(cookie_name(), "")
        if request.path != "/health" and not secrets.compare_digest(given.encode(), token.encode()):
            return _text("Open the URL that redmr printed, with its token.", 401)
        return None

    @app.after_request
    def add_headers_and_cookie(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        if flask.request.args.get("token") == token:
            response.set_cookie(cookie_name(), token, httponly=True, samesite="Strict")
        return response

    def add_page(path: str, api_path: str, template: str, view: Any) -> None:
        def as_json(**arguments: str) -> flask.Response:
            return flask.Response(msgspec.json.encode(view(**arguments)), mimetype="application/json")

        app.add_url_rule(path, template, lambda **arguments: render(template, view(**arguments)))
        app.add_url_rule(f"/api{api_path or path}", f"api {template}", as_json)

    add_page("/", "/jobs", "jobs.html", views.overview)
    add_page("/jobs/<job_id>", "", "job.html", views.job)
    add_page("/jobs/<job_id>/tasks/<task_id>", "", "task.html", views.task)

    registry = prometheus_client.CollectorRegistry()
    registry.register(FleetCollector(views.fleet))

    @app.get("/metrics")
    def metrics() -> flask.Response:
        return flask.Response(prometheus_client.generate_latest(registry), content_type="text/plain; version=0.0.4")

    @app.get("/health")
    def health() -> flask.Response:
        views.fleet.demand()
        return _text("ok", 200)

    app.register_error_handler(JobError, lambda error: _text(str(error), 404))
    app.register_error_handler(RedisError, lambda error: _text(redact(f"Redis does not answer: {error}"), 503))
    return app


@contextmanager
def serving(
    views: Views, host: str = "127.0.0.1", port: int = 0, allowed_hosts: Sequence[str] = (), path: str = "/"
) -> Iterator[str]:
    """Serve on threads for as long as the block lasts. Gives the URL to open."""
    token = os.environ.get("REDMR_UI_TOKEN") or secrets.token_urlsafe(16)
    logging.getLogger("waitress").setLevel(logging.ERROR)
    try:
        server: Any = create_server(create_app(views, token, [host, *allowed_hosts]), host=host, port=port)
    except (OSError, ValueError) as error:
        raise JobError(f"cannot listen on {host} port {port}: {error}") from None
    threads.start(server.run)
    port = getattr(server, "effective_port", None) or server.effective_listen[0][1]
    shown = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
    try:
        yield f"http://{shown}:{port}{path}?token={quote(token)}"
    finally:
        server.task_dispatcher.shutdown(timeout=1)
