"""Budgets hold across two gunicorn servers, on SQLite and on PostgreSQL."""

import contextlib
import os
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from flask_agora.values.cost import Usage
from tests.support.model_server import Hold, ModelServer, answer
from tests.support.services import Gunicorn, wait_until

FULL, SMALL = Usage(10, 2000), Usage(10, 100)


@pytest.fixture(scope="module")
def api():
    with ModelServer() as server:
        yield server


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def servers(request, api, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        if request.param == "sqlite":
            url = f"sqlite:///{tmp_path_factory.mktemp('budgets') / 'agora.db'}"
        else:
            url = stack.enter_context(request.getfixturevalue(f"{request.param}_server").database())
        env = api.env | {"DATABASE_URL": url}
        pair = [
            stack.enter_context(Gunicorn("tests.budgets.budget_app:app", env=env)) for _ in "ab"
        ]
        with ThreadPoolExecutor() as pool:
            assert list(pool.map(send, pair, [{"X-User": "warm"}] * 2)) == [200, 200]
        yield pair


def send(server, headers, barrier=None):
    with server.client(headers=headers) as client:
        if barrier:
            barrier.wait()
        response = client.post("/agent/chat", json={"message": "Hi"})
    assert response.is_success or response.json()["code"] == "quota_exceeded", response.text
    return response.status_code


def twenty_at_once(servers, api, usage, headers_of, room):
    """No call ends until as many as there is room for are with the model."""
    hold, barrier = Hold(), threading.Barrier(20)
    api.script(lambda request: answer("Done.", usage=usage, hold=hold))
    with ThreadPoolExecutor(20) as pool:
        sent = [pool.submit(send, servers[n % 2], headers_of(n), barrier) for n in range(20)]
        try:
            hold.wait(room)
        finally:
            hold.release()
        return Counter(each.result() for each in sent)


def spent(server, headers, scope="actor"):
    with server.client(headers=headers) as client:
        windows = client.get("/agent/quota").json()["windows"]
    return next(window["usedUsd"] for window in windows if window["scope"] == scope)


@pytest.mark.parametrize("earlier", [0, 1], ids=["no totals yet", "totals"])
def test_of_twenty_calls_at_once_only_those_that_the_budget_pays_for_are_made(
    servers, api, earlier
):
    user = {"X-User": f"spender-{earlier}"}
    api.script([answer("Done.", usage=FULL)])
    if earlier:
        assert send(servers[0], user) == 200
    room = 5 - earlier
    assert twenty_at_once(servers, api, FULL, lambda n: user, room) == {200: room, 429: 20 - room}
    assert len(api.requests) == room
    assert spent(servers[1], user) == 0.5


def test_twenty_actors_share_their_tenants_budget(servers, api):
    def user(n):
        return {"X-User": str(n), "X-Tenant": "shop"}

    assert twenty_at_once(servers, api, FULL, user, 5) == {200: 5, 429: 15}
    assert spent(servers[0], user(0), "tenant") == 0.5


def test_calls_that_fit_wait_for_other_holds_and_none_is_refused(servers, api):
    user = {"X-User": "thrifty"}
    assert twenty_at_once(servers, api, SMALL, lambda n: user, 5) == {200: 20}
    assert spent(servers[0], user) == 0.1


def test_the_calls_of_a_killed_process_are_charged_what_they_held(servers, api):
    user, hold = {"X-User": "unlucky"}, Hold()
    api.script(lambda request: answer("Lost.", hold=hold))
    with ThreadPoolExecutor(2) as pool:
        sent = [pool.submit(send, servers[0], user) for _ in range(2)]
        hold.wait(2)
        api.script(lambda request: answer("Done.", usage=SMALL))
        (worker,) = servers[0].children()
        os.kill(worker, signal.SIGKILL)
        assert all(isinstance(each.exception(), httpx2.TransportError) for each in sent)
    hold.release()
    wait_until(lambda: spent(servers[1], user) == 0.21)
    outcome = twenty_at_once([servers[1]] * 2, api, FULL, lambda n: user, 3)
    assert outcome == {200: 3, 429: 17}
    assert sorted(request["max_tokens"] for request in api.requests) == [1800, 2000, 2000]
