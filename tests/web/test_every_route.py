"""Walks the URL map, so that a route added later is checked too."""

import re

import pytest

from tests.support.model_server import call

PUBLIC = {"agora.health", "agora.openapi", "agora.ready", "agora.static"}
CONSOLE = ("/agent/governance", "/agent/dashboard", "/agent/__inspector")
UNSAFE = {"POST", "PUT", "PATCH", "DELETE"}


@pytest.fixture
def host(make_host):
    return make_host(ask=True)


def routes(host):
    for rule in host.app.url_map.iter_rules():
        if rule.endpoint.startswith("agora.") and rule.endpoint not in PUBLIC:
            for method in rule.methods - {"HEAD", "OPTIONS"}:
                yield method, rule


def path_of(rule, id="missing"):
    return re.sub(r"<[^>]+>", id, rule.rule).removeprefix("/agent")


def refusal(response):
    """The status and code. A page may show its refusal as HTML, and then it has no code."""
    response.close()
    if response.mimetype == "text/html":
        return response.status_code, None
    assert isinstance(response.json["message"], str)
    return response.status_code, response.json["code"]


def expect(response, status, code, where):
    assert refusal(response) in [(status, code), (status, None)], where


def test_signed_out_is_401_everywhere(host):
    assert len(list(routes(host))) > 25
    for method, rule in routes(host):
        expect(host.user(None).open(method, path_of(rule)), 401, "unauthenticated", rule)


def test_the_console_is_403_without_the_right_and_404_without_the_gate(host):
    console = [(method, rule) for method, rule in routes(host) if rule.rule.startswith(CONSOLE)]
    assert console
    for method, rule in console:
        expect(host.user().open(method, path_of(rule)), 403, "forbidden", rule)
    del host.agora._declarations.callback["governance_authorize"]
    for method, rule in console:
        expect(host.user("admin").open(method, path_of(rule)), 404, "not_found", rule)


@pytest.mark.parametrize("name", ["neighbour", "customer-b", "finance-b", "admin-b", "stray"])
def test_somebody_elses_id_is_the_same_as_none(host, model, name):
    ran = host.add_refund()
    form = call("ask", questions=[{"id": "why", "prompt": "Why?"}])
    model.script([[call("refund", number=7, amount=1), form]])
    result = host.user().chat("Private words")
    thread = host.user().get(f"/threads/{result['threadId']}").json
    ids = [result["threadId"], result["runId"], result["approvals"][0]["id"]]
    ids += [result["questions"][0]["id"], thread["messages"][0]["id"]]
    body = {"answers": {"why": "x"}, "value": "up"}
    other = host.user(name)
    for method, rule in routes(host):
        if not rule.arguments:
            if method == "GET":
                with other.open(method, path_of(rule)) as response:
                    assert not any(id in response.text for id in [*ids, "Private"]), rule
            continue
        json = None if method == "GET" or "/approvals/" in rule.rule else body
        missing = refusal(other.open(method, path_of(rule), json))
        assert missing[0] in (400, 403, 404), rule
        for id in ids:
            assert refusal(other.open(method, path_of(rule, id), json)) == missing, rule
    assert other.chat(threadId=result["threadId"], expect=404)["code"] == "not_found"
    assert (host.user().get(f"/threads/{result['threadId']}").json, ran) == (thread, [])


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://elsewhere.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Origin": "http://localhost"},
    ],
)
def test_every_write_from_another_site_is_403(host, headers):
    for method, rule in routes(host):
        if method in UNSAFE:
            expect(
                host.user().open(method, path_of(rule), headers=headers), 403, "cross_site", rule
            )


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Origin": "http://localhost"},
        {"Sec-Fetch-Site": "none"},
        {"Sec-Fetch-Site": "same-origin", "Origin": "https://public.example"},
        {"Sec-Fetch-Site": "cross-site", "Origin": "https://partner.example"},
    ],
)
def test_writes_from_this_site_or_a_trusted_one_are_served(make_host, headers):
    host = make_host(AGORA_TRUSTED_ORIGINS=["https://partner.example"])
    assert host.user().post("/chat", {"message": "Hi"}, headers=headers).status_code == 200


@pytest.mark.parametrize("data", [b"{", b"[]", b'"text"', b"\xff\xfe\x00", b"[" * 100_000])
def test_a_malformed_body_is_never_a_server_error(host, data):
    for method, rule in routes(host):
        if method in UNSAFE:
            response = host.user("admin").open(
                method, path_of(rule), data=data, content_type="application/json"
            )
            assert response.status_code < 500, rule
            if response.status_code >= 400:
                refusal(response)


def nested(depth):
    return {"pageContext": nested(depth - 1)} if depth > 1 else {"message": "Hi"}


@pytest.mark.parametrize("path", ["/chat", "/stream"])
@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        ({}, 400, "invalid_request"),
        ({"message": " \n"}, 400, "invalid_request"),
        ({"message": 7}, 400, "invalid_request"),
        ({"message": "Hi", "sentAt": "noon"}, 400, "invalid_request"),
        ({"message": "x" * 200_001}, 413, "message_too_long"),
        ({"message": "Hi", "pageContext": "x" * 2**20}, 413, "body_too_large"),
        ({"message": "Hi", **nested(65)}, 400, "body_too_deep"),
        ({"message": "Hi", "attachments": [{"mediaId": "x"}] * 11}, 400, "too_many_attachments"),
        ({"message": "Hi", "agent": "other"}, 400, "agent_not_found"),
        ({"message": "Hi", "model": "other"}, 400, "model_not_allowed"),
    ],
)
def test_a_bad_send_is_refused_with_its_own_code_and_stores_nothing(host, path, body, status, code):
    assert refusal(host.user().post(path, body)) == (status, code)
    assert host.rows("threads") == []


def test_input_at_the_limits_is_accepted(host):
    assert host.user().chat("x" * 200_000, **nested(64))["status"] == "completed"
    assert host.user().get("/threads?limit=200").status_code == 200
    assert refusal(host.user().get("/threads?limit=201")) == (400, "page_too_large")
    assert refusal(host.user().get("/threads?cursor=x")) == (400, "invalid_request")


def test_unknown_routes_and_errors_have_the_same_shape(host):
    assert refusal(host.user().get("/nothing")) == (404, "not_found")
    assert refusal(host.user().get("/stream")) == (405, "method_not_allowed")
    host.redeclare("identity_loader", lambda: {}["secret"])
    response = host.user().get("/threads")
    assert (refusal(response), "secret" in response.text) == ((500, "internal_error"), False)


def test_the_body_cannot_name_another_identity(host):
    host.user().chat(userId="8", owner="8", tenant="b", actor={"id": "8"})
    assert [(row["tenant"], row["owner"]) for row in host.rows("threads")] == [("a", "7")]
