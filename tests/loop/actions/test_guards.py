"""A guard's answer that only looks true to Python refuses, and no guard is dropped."""

import threading
import uuid

import pydantic
import pytest
from flask import jsonify, redirect

from flask_agora import NOBODY, ConfigurationError
from flask_agora.testing import ScriptedModel, call, use_model

ANSWERS = {
    "pair": lambda *_: (False, "No."),
    "json": lambda *_: (jsonify(error="No."), 403),
    "redirect": lambda *_: redirect("/login"),
}
each_answer = pytest.mark.parametrize("guard", ANSWERS.values(), ids=ANSWERS)


@each_answer
@pytest.mark.parametrize("kind", ["tool_authorize", "before_tool", "run_start"])
def test_a_pair_or_a_response_lets_no_call_through(shop, kind, guard):
    shop.agora.action(name="pay", approver=NOBODY)(lambda: shop.pay())
    (shop.agora.tool_authorize if kind == "tool_authorize" else shop.agora.hook(kind))(guard)
    shop.send(call("pay"), expect=502 if kind == "run_start" else 200)
    assert shop.paid == []


@each_answer
def test_a_pair_or_a_response_lets_nobody_decide(shop, guard):
    shop.agora.action(name="pay", approver="finance", can_decide=guard)(lambda: shop.pay())
    approval = shop.call(call("pay"))
    assert (shop.user("finance").approve(approval["id"]).status_code, shop.paid) == (403, [])


@each_answer
def test_a_pair_or_a_response_opens_no_console(shop, guard):
    shop.host.redeclare("governance_authorize", guard)
    assert shop.user().get("/governance/audit").status_code == 403


def test_run_start_can_refuse_with_false(shop):
    shop.agora.hook("run_start")(lambda run: False)
    assert shop.send(expect=502)["code"] == "run_refused"


def test_a_hook_without_a_name_and_a_guard_on_a_plugin_are_errors(shop):
    class Plugin:
        def run_end(self, run): ...
        def tool_authorize(self, actor, tool): ...

    with pytest.raises(ConfigurationError, match="is not a hook"):
        shop.agora.hook(lambda call: False)
    with pytest.raises(ConfigurationError, match="would guard nothing"):
        shop.agora.plugin(Plugin())


def test_twins_that_are_sent_at_once_do_not_execute_together(make_shop, database_url):
    shop = make_shop(SQLALCHEMY_DATABASE_URI=database_url)
    checked, refused, ran = threading.Barrier(2), threading.Event(), []

    @shop.agora.action(approver=NOBODY)
    def pay():
        ran.append(1)
        refused.wait(5)

    # The hook's second call is the last thing before the claim.
    shop.agora.hook("before_tool")(lambda call: checked.wait(30) and None)

    def reply(request):
        if request.messages[-1].role == "user":
            return call("pay")
        refused.set()
        return "Done."

    use_model(shop.app, ScriptedModel([reply] * 4))
    senders = [threading.Thread(target=shop.user().chat) for _ in range(2)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, senders))
    assert ran == [1]


class Parcel(pydantic.BaseModel):
    city: str
    reference: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)


def test_an_edit_keeps_a_drawn_default_and_asks_again_about_one_that_it_resets(shop):
    sent = []

    @shop.agora.action(approver="finance")
    def ship(parcel: Parcel, count: int, speed: str = "post"):
        sent.append((str(parcel.reference), count, speed))

    card = shop.call(call("ship", parcel={"city": "Oslo"}, count=1, speed="air"))
    parcel, finance = card["arguments"]["parcel"], shop.user("finance")
    again = finance.approve(card["id"], arguments={"parcel": parcel, "count": 2}).json
    assert (again["status"], again["arguments"]["speed"], sent) == ("pending", "post", [])
    finance.approve(card["id"], revision=2, arguments=again["arguments"] | {"count": 3})
    assert sent == [(parcel["reference"], 3, "post")]


def test_the_end_of_a_long_preview_binds_too(shop):
    shop.agora.action(
        name="pay", approver="finance", preview=lambda: f"{'x' * 5000} {shop.balance()}"
    )(lambda: shop.pay())
    approval = shop.call(call("pay"))
    shop.set_balance(9000)
    assert shop.user("finance").approve(approval["id"]).json["code"] == "changed"
