import json

import pytest

from flask_agora import ConfigurationError, Intake, Persona, Question
from tests.support.host import USERS
from tests.support.model_server import call

FORM = [
    {"id": "count", "prompt": "How many?", "type": "number", "min": 1, "max": 5},
    {"id": "size", "prompt": "Size?", "type": "select", "options": ["S", "M"], "default": "M"},
    {"id": "email", "prompt": "Email?", "type": "email", "required": False},
    {"id": "code", "prompt": "Code?", "pattern": "(a+)+b", "required": False},
    {"id": "day", "prompt": "When?", "type": "date", "required": False},
]


@pytest.fixture
def asked(make_host, model):
    host = make_host(ask=True)
    model.script([call("ask", questions=FORM), "Thanks."])
    events = host.user().stream()
    [interrupt] = events[-1]["outcome"]["interrupts"]
    assert interrupt["responseSchema"]["required"] == ["count"]
    return host, f"/questions/{interrupt['id']}", events[0]


def test_answers_reach_the_model_with_defaults_from_any_runtime(asked, make_host, model):
    _, path, started = asked
    user = make_host(ask=True).user()
    assert user.get(f"/runs/{started['runId']}").json["questions"] == [user.get(path).json]
    response = user.post(f"{path}/answer", {"answers": {"count": "2", "email": ""}})
    assert response.json["status"] == "answered"
    assert json.loads(model.requests[1].results[0]) == {"answers": {"count": 2, "size": "M"}}
    assert user.post(f"{path}/answer", {"answers": {"count": 3}}).status_code == 409


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("count", 9),
        ("count", None),
        ("size", "XL"),
        ("email", "nobody"),
        ("code", "a" * 5000),
        ("day", "tomorrow"),
        ("unasked", "x"),
    ],
)
def test_an_invalid_answer_names_its_field_and_leaves_the_form_open(asked, field, value):
    host, path, _ = asked
    response = host.user().post(f"{path}/answer", {"answers": {"count": 2, field: value}})
    assert (response.status_code, list(response.json["fields"])) == (422, [field])
    assert host.user().get(path).json["status"] == "pending"


def test_skipping_gives_the_defaults(asked, model):
    host, path, _ = asked
    assert host.user().post(f"{path}/skip").json["status"] == "skipped"
    assert json.loads(model.requests[1].results[0]) == {"skipped": True, "answers": {"size": "M"}}


def test_only_the_requester_answers_and_a_new_message_withdraws_the_form(asked):
    host, path, started = asked
    for name in ("neighbour", "customer-b", "admin"):
        assert host.user(name).post(f"{path}/skip").status_code == 404
    assert host.user().chat("Forget it", threadId=started["threadId"])["text"] == "Thanks."
    assert host.user().get(path).json["status"] == "cancelled"


def test_an_answer_never_counts_as_an_approval(make_host, model):
    host = make_host(ask=True)
    ran = host.add_refund()
    sure = {"id": "approved", "prompt": "Refund?", "type": "boolean"}
    model.script([[call("ask", questions=[sure]), call("refund", number=7, amount=1)]])
    user = host.user()
    result = user.chat()
    [question], [approval] = result["questions"], result["approvals"]
    yes = {"answers": {"approved": True}}
    assert user.post(f"/questions/{approval['id']}/answer", yes).status_code == 404
    assert user.approve(question["id"]).status_code == 404
    assert user.post(f"/questions/{question['id']}/answer", yes).status_code == 200
    assert (user.get(f"/runs/{result['runId']}").json["status"], ran) == ("waiting", [])


def test_a_form_that_cannot_be_answered_goes_back_to_the_model(make_host, model):
    host = make_host(ask=True)
    broken = [
        {"id": "a", "prompt": "?", "type": "select"},
        {"id": "b", "prompt": "?", "pattern": "("},
    ]
    model.script([call("ask", questions=broken), "Sorry."])
    assert host.user().chat()["status"] == "completed"
    assert "needs options" in model.requests[1].results[0]
    assert "pattern is not" in model.requests[1].results[0]


def test_an_intake_comes_before_the_first_model_call_and_only_once(make_host, model):
    host = make_host(
        intake=Intake([Question(id="order", prompt="Which order?", type="number")]),
        personas=[Persona("plain", tools=[])],
        default_persona="plain",
        max_steps=1,
    )
    customer = USERS["customer"]
    result = host.agora.ask("Hi", actor=customer)
    assert (result.status, model.requests) == ("waiting", [])
    host.agora.answer(result.questions[0].id, {"order": 7}, actor=customer)
    assert '"order":7' in json.dumps(model.requests[0]["messages"]).replace("\\", "")
    assert host.agora.ask("More", actor=customer, thread_id=result.thread_id).status == "completed"


def test_an_intake_is_checked_when_it_is_declared():
    with pytest.raises(ConfigurationError, match="same id"):
        Intake([Question(id="a", prompt="?"), Question(id="a", prompt="?")])
