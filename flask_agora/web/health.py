"""Liveness and readiness."""

import logging
import time
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from flask import Flask, Response, current_app

from flask_agora.compat import unproxied
from flask_agora.host.functions import name_of
from flask_agora.host.tasks import Tasks, Wakeup
from flask_agora.routing.answers import Answer
from flask_agora.routing.responses import json_response
from flask_agora.routing.routes import Routes
from flask_agora.runtime import get_runtime
from flask_agora.values.shapes import HealthView

log = logging.getLogger(__name__)

CHECK_SECONDS = 2
routes = Routes(access="public", when=lambda settings: settings.health_routes)


@routes.get("/health")
def health() -> HealthView:
    """The process is up."""
    return {"status": "ok"}


@routes.get(
    "/ready", answers={200: Answer("Done.", HealthView), 503: Answer("A check failed.", HealthView)}
)
def ready() -> Response:
    """The database, Redis and the host's own checks all answer."""
    app: Flask = unproxied(current_app)
    installation = app.extensions["agora"]
    checks: list[tuple[str, Callable[[], Any]]] = [("database", _database)]
    if installation.settings.redis_url:
        checks += [("redis", lambda: get_runtime().jobs.redis.ping()), ("worker", _worker)]
    checks += [(name_of(f), f) for f in installation.declarations.callbacks["readiness_check"]]
    results = []
    for (name, check), passed in zip(checks, _run_all(app, [c for _, c in checks]), strict=True):
        # Chat works without a worker, and proposals wait for one.
        status = "ok" if passed else "warn" if check is _worker else "fail"
        results.append({"name": name, "status": status})
    # Not a failure: one bad row would take every process out of service.
    if results[0]["status"] == "ok" and get_runtime().sweeper.failing:
        results.append({"name": "sweeper", "status": "warn"})
    if any(result["status"] == "fail" for result in results):
        refusal = {"code": "not_ready", "message": "A readiness check failed."}
        return json_response({"status": "not_ready", "checks": results, **refusal}, 503)
    return json_response({"status": "ready", "checks": results})


def _database() -> None:
    with get_runtime().store.read() as connection:
        connection.execute(sa.select(1))


def _worker() -> bool:
    """Whether a worker is connected. RQ's list keeps killed workers; a flush drops live ones."""
    runtime = get_runtime()
    for channel in runtime.jobs.redis.pubsub_channels("rq:pubsub:*"):
        queues = runtime.jobs.redis.hget(channel.replace(b"rq:pubsub:", b"rq:worker:", 1), "queues")
        if queues is None or runtime.settings.queue in queues.decode().split(","):
            return True
    return False


def _run_all(app: Flask, checks: list[Callable[[], Any]]) -> list[bool]:
    passed: dict[int, bool] = {}
    wakeup, tasks = Wakeup(), Tasks()

    def run(index: int) -> None:
        try:
            with app.app_context():
                passed[index] = checks[index]() is not False
        except Exception as error:
            log.warning("A readiness check failed: %r", error)
            passed[index] = False
        wakeup.notify()

    for index in range(len(checks)):
        tasks.spawn(run, index, awaited=False)
    deadline = time.monotonic() + CHECK_SECONDS
    while len(passed) < len(checks) and wakeup.wait(deadline - time.monotonic()):
        pass
    return [passed.get(index, False) for index in range(len(checks))]
