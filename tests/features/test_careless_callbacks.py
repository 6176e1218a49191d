"""Callbacks that return what people really return: records, lazy strings, generators, nothing."""

import functools
from decimal import Decimal
from types import SimpleNamespace

import pytest
from flask import has_request_context, redirect, request
from flask_babel import LazyString
from sqlalchemy import literal
from sqlalchemy.orm import DeclarativeBase, Mapped, MappedAsDataclass, mapped_column

from flask_agora import Actor, ConfigurationError, OutputRejected, Passage
from flask_agora.ui import Component, Table, Text
from tests.support.host import USERS
from tests.support.model_server import call


class Base(MappedAsDataclass, DeclarativeBase):
    pass


class Account(Base):
    __tablename__ = "account"
    id: Mapped[int] = mapped_column(primary_key=True)
    password: Mapped[str]


RECORD = Account(1, "hunter2")


def lazy(text):
    """Like a translation, it is right only where the user's request is known."""
    return LazyString(lambda: text if has_request_context() else "untranslated")


def returning(make):
    return functools.partial(lambda make, *_: make(), make)


def hidden_async(answer):
    async def decide(*_):
        return answer

    return lambda *arguments: decide(*arguments)


def with_text_from(make_host, place, make):
    """A host that has this callback, and the body of a send that calls it."""
    function = returning(make)
    if place == "instructions":
        return make_host(instructions=function), {}
    host = make_host()
    if place == "context_provider":
        host.agora.context_provider(function)
    elif place == "input_processor":
        host.agora.input_processor(lambda request: setattr(request, "system", make()))
    elif place == "retriever":
        host.agora.documents.retriever(
            lambda query, actor, *_: [Passage(document_id=1, text=make(), tenant=actor.tenant)]
        )
    else:
        host.agora.hook("attachments")(function)
        file = host.agora.upload("a.txt", b"Text", actor=USERS["customer"])
        return host, {"attachments": [{"mediaId": file}]}
    return host, {}


PLACES = ["instructions", "context_provider", "input_processor", "retriever", "attachments"]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: lazy("Bonjour"), "Bonjour"),
        (lambda: ["One", lazy("Two")], "One\nTwo"),
        (lambda: map(str, ["One", "Two"]), "One\nTwo"),
        (lambda: {"due": Decimal("4.50"), "to": lazy("é")}, '{"due":"4.50","to":"é"}'),
    ],
    ids=["lazy", "list", "iterator", "dict"],
)
def test_the_model_reads_plain_text(make_host, model, place, make, expected):
    host, body = with_text_from(make_host, place, make)
    host.user().chat(**body)
    assert expected in model.requests[0].system + model.requests[0].text


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("value", [RECORD, [RECORD], {"of": RECORD}], ids=["one", "list", "dict"])
def test_a_record_fails_the_run_and_the_log_names_its_type(make_host, model, caplog, place, value):
    host, body = with_text_from(make_host, place, lambda: value)
    host.user().chat(expect=502, **body)
    assert not model.requests
    assert "the ORM record Account" in caplog.text
    assert "hunter2" not in caplog.text


def test_a_query_is_sent_as_its_rows_and_not_as_its_sql(host, model):
    host.agora.context_provider(lambda actor: host.db.session.query(literal(3).label("open")))
    host.user().chat()
    assert '[{"open":3}]' in model.requests[0].text


def test_instructions_that_are_a_lazy_string_are_translated(make_host, model):
    make_host(instructions=lazy("Bonjour")).user().chat()
    assert model.requests[0].system == "Bonjour"


def test_an_output_processor_may_answer_or_reject_with_a_lazy_string(host, model):
    @host.agora.output_processor
    def translate(text):
        if text == "Rude":
            raise OutputRejected(lazy("Non"))
        return lazy("Oui")

    model.script(["Yes", "Rude"])
    assert host.user().chat()["text"] == "Oui"
    assert host.user().chat(expect=502)["message"] == "Non"


def test_a_retriever_that_returns_none_has_found_nothing(host):
    host.agora.documents.retriever(lambda *_: None)
    assert host.user().chat()["status"] == "completed"


def test_a_filter_holds_against_a_retriever_that_ignores_it(make_host):
    host = make_host(AGORA_RETRIEVAL={"filter_keys": ["audience"]})
    host.agora.documents.filter(lambda actor: {"audience": ["public", *actor.roles]})

    @host.agora.documents.retriever
    def everything(query, actor, top_k, filter):
        for audience in ("finance", "public", "customer"):
            metadata = {"audience": audience}
            yield Passage(document_id=audience, text="Text", tenant="a", metadata=metadata)

    def search(**options):
        found = host.agora.documents.search("Text", actor=USERS["customer"], **options)
        return [passage.document_id for passage in found]

    assert search() == ["public", "customer"]
    assert search(filter={"document_id": "customer"}) == ["customer"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "when", [hidden_async(False), lambda actor: (role == "staff" for role in actor.roles)]
)
def test_an_exemption_whose_when_gives_no_answer_exempts_nothing(make_host, model, when):
    rules = [{"keywords": "owl"}, {"keywords": "owl", "action": "allow", "when": when}]
    make_host(AGORA_GUARDRAILS=rules).user().chat("The owl")
    assert "owl" not in model.requests[0].text


def test_what_a_detector_found_for_one_actor_is_not_reused_for_another(make_host, model):
    def codename(text):
        return has_request_context() and request.headers["X-User"] == "customer-b" and "Owl" in text

    host = make_host(AGORA_GUARDRAILS=[{"function": codename, "action": "block"}])
    host.user("customer").chat("Night Owl")
    assert host.user("customer-b").chat("Night Owl", expect=422)["code"] == "input_blocked"


def test_a_detector_whose_spans_are_not_whole_numbers_blocks(make_host):
    host = make_host(AGORA_GUARDRAILS=[{"function": lambda text: [(0, len(text) / 2)]}])
    assert host.user().chat(expect=422)["code"] == "input_blocked"


async def unawaited(*_):
    return True


@pytest.mark.parametrize(
    "config",
    [
        {"AGORA_GUARDRAILS": [{"keywords": "owl", "when": unawaited}]},
        {"AGORA_GUARDRAILS": [{"function": functools.partial(unawaited, 1)}]},
        {"AGORA_TELEMETRY": {"sinks": [print, unawaited]}},
        {"AGORA_TOOL_RETRY": {"classify": unawaited}},
    ],
)
def test_an_async_function_in_a_setting_stops_the_app(make_host, config):
    with pytest.raises(ConfigurationError, match=f"{next(iter(config))}.*async"):
        make_host(**config)


def test_a_sink_whose_body_never_runs_is_logged(make_host, caplog):
    host = make_host(AGORA_TELEMETRY={"sinks": [hidden_async(None)]})
    assert host.user().chat()["status"] == "completed"
    assert "A telemetry sink failed" in caplog.text


@pytest.mark.parametrize(
    "authorize",
    [
        lambda actor: redirect("/login"),
        lambda actor: ("Forbidden", 403),
        lambda actor: (False, "Not staff"),
        lambda actor: actor.has_any,
        lambda actor: filter("staff".__eq__, actor.roles),
    ],
    ids=["redirect", "status", "reason", "uncalled", "iterator"],
)
def test_the_dashboard_stays_shut_if_its_guard_gives_no_yes_or_no(host, authorize):
    host.agora.dashboard_authorize(authorize)
    assert host.user("admin").get("/dashboard/runs").status_code == 403


def test_a_directory_may_return_the_hosts_own_users(host):
    host.user().chat()
    host.agora.actor_directory(lambda actors: [SimpleNamespace(id=7, tenant="a", name=lazy("C"))])
    [run] = host.user("admin").get("/governance/runs").json["items"]
    assert run["actorLabel"] == "C"


def test_a_name_that_is_a_record_is_not_shown(host):
    host.user().chat()
    host.agora.actor_directory(lambda actors: [Actor(7, RECORD, tenant="a")])
    [run] = host.user("admin").get("/governance/runs").json["items"]
    assert run["actorLabel"] is None


@pytest.mark.parametrize("callback", ["agent_resolver", "model_catalog", "quota_loader"])
def test_a_record_in_place_of_a_choice_refuses_and_names_the_callback(host, model, callback):
    getattr(host.agora, callback)(returning(lambda: RECORD))
    with pytest.raises(ConfigurationError, match=callback):
        host.user().chat()
    assert not model.requests


def test_a_readiness_check_may_be_a_partial(host):
    def reachable(service):
        return service == "bank"

    host.agora.readiness_check(functools.partial(reachable, "post"))
    ready = host.user(None).get("/ready")
    assert ready.status_code == 503
    assert {"name": "reachable", "status": "fail"} in ready.json["checks"]
    output = host.app.test_cli_runner().invoke(args=["agora", "check"]).output
    assert "The readiness check reachable failed" in output


@pytest.mark.parametrize(
    ("timestamps", "label"),
    [
        ({"format": lambda moment: lazy("[hier]")}, "[hier]"),
        ({"format": lambda moment: RECORD}, "[sent "),
        ({"format": lambda moment: 1 / 0}, "[sent "),
        ({"time_zone": lambda actor: actor.attributes["zone"]}, "+00:00]"),
        ({"time_zone": lambda actor: 2}, "+00:00]"),
    ],
)
def test_a_timestamp_never_fails_a_turn(make_host, model, timestamps, label):
    make_host(AGORA_TIMESTAMPS=timestamps).user().chat()
    assert label in model.requests[0].text


def test_present_may_yield_components_whose_text_is_lazy(host, model):
    @host.agora.component
    class Badge(Component):
        def as_text(self):
            return lazy("Or")

    host.agora.tool(name="look", present=lambda _: iter([Text(text="One"), Badge()]))(lambda: "Hi")
    model.script([call("look"), "Done."])
    messages = host.user().messages(host.user().chat()["threadId"])
    [result] = [message for message in messages if message["role"] == "tool"]
    assert [view["text"] for view in result["metadata"]["ui"]] == ["One", "Or"]


def test_a_record_in_a_table_is_not_shown_and_the_result_stands(host, model, caplog):
    def as_table(_):
        return Table(columns=["Due", "Account"], rows=[[Decimal("4.50"), RECORD]])

    host.agora.tool(name="look", present=as_table)(lambda: "Seen")
    model.script([call("look"), "Done."])
    messages = host.user().messages(host.user().chat()["threadId"])
    assert model.requests[-1].results == ["Seen"]
    assert "hunter2" not in str(messages)
    assert "the ORM record Account" in caplog.text


def test_a_guard_that_is_set_too_late_is_an_error(host, model):
    host.app.config["AGORA_GUARDRAILS"] = [{"detect": "secrets"}]
    with pytest.raises(ConfigurationError, match="AGORA_GUARDRAILS was set after"):
        host.user().chat()


def test_any_other_setting_that_is_set_too_late_is_named_by_check(host):
    host.app.config["AGORA_MAX_STEPS"] = 3
    assert host.user().chat()["status"] == "completed"
    output = host.app.test_cli_runner().invoke(args=["agora", "check"]).output
    assert "warn settings  AGORA_MAX_STEPS was set after" in output
