"""A protocol that the host mounts with `@agora.view`."""

from functools import wraps

import pytest
from flask import Response, request

from tests.support.agui import text_of
from tests.support.host import Host
from tests.support.model_server import call

CUSTOMER = {"X-User": "customer"}


def mount(host):
    agora = host.agora

    @host.app.post("/plain")
    @agora.view
    def send(actor):
        return text_of(agora.stream(request.json["text"], actor=actor))

    @host.app.post("/plain/<id>/yes")
    @agora.view
    def approve(actor, id):
        return text_of(agora.follow(agora.approve(id, actor=actor).run_id, actor=actor))

    return host.app.test_client()


@pytest.mark.parametrize("config", [{}, Host.LIVE], ids=["eager", "live"])
def test_a_hosts_protocol_sends_approves_and_follows_the_run(make_host, model, config):
    host = make_host(**config)
    ran, client = host.add_refund(), mount(host)
    model.script([["One moment.", call("refund", number=7, amount=10)], "Refunded."])
    assert client.post("/plain", json={"text": "Refund"}, headers=CUSTOMER).text == "One moment."
    yes = f"/plain/{host.rows('approvals')[0]['id']}/yes"
    assert client.post(yes, headers={"X-User": "neighbour"}).json["code"] == "not_found"
    assert client.post(yes, headers=CUSTOMER).text == "Refunded."
    assert ran == [(7, 10)]


def test_it_is_behind_the_checks_of_the_built_in_routes(make_host, model):
    def unless_closed(view):
        return wraps(view)(lambda **values: ("Closed", 423) if request.args else view(**values))

    host = make_host(decorators=[unless_closed])
    host.agora.hook("request")(lambda actor: Response(status=418) if actor.id == "8" else None)
    client = mount(host)

    def status(path="/plain", text="Hi", **headers):
        return client.post(path, json={"text": text}, headers=CUSTOMER | headers).status_code

    assert status(**{"X-User": ""}) == 401
    assert status(Origin="https://other.test") == 403
    assert status(**{"X-User": "neighbour"}) == 418
    assert status("/plain?closed=1") == 423
    assert status(text=" ") == 400
    assert model.requests == []
