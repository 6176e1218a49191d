"""`failed` means that it had no effect, and what is not known is not repeated."""

import functools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from flask import abort, jsonify, request

from flask_agora import NOBODY, Actor, ConfigurationError, ToolError
from flask_agora.testing import call
from tests.support.host import Host
from tests.support.services import wait_until


def raising(error):
    def fail():
        raise error

    return fail


@pytest.mark.parametrize(
    "fail",
    [raising(TimeoutError()), sys.exit, lambda: abort(502), lambda: request.args["order"]],
    ids=["timeout", "exit", "bad gateway", "missing key"],
)
def test_an_action_that_pays_and_then_raises_is_unknown_and_is_not_paid_again(desk, fail):
    paid = []

    @desk.agora.action(approver=NOBODY)
    def refund(amount: Decimal):
        paid.append(amount)
        fail()

    again = call("refund", amount="40.00")
    first = desk.send([call("refund", amount=40), again], again)
    assert [each["status"] for each in first["approvals"]] == ["unknown", "failed"]
    assert "still unknown" in desk.told[-1]
    assert desk.send(again)["approvals"] == []  # Nor in a new chat.
    assert paid == [40]
    desk.send(again, by="neighbour")
    assert paid == [40, 40]


@pytest.mark.parametrize("error", [ToolError("Declined"), RuntimeError()])
def test_an_action_that_commits_and_then_raises_is_unknown(any_shop, error):
    @any_shop.agora.action(approver=NOBODY)
    def refund():
        any_shop.pay()
        raise error

    assert (any_shop.call(call("refund"))["status"], any_shop.paid) == ("unknown", [40])


def test_a_commit_that_changed_no_row_leaves_a_refusal_failed(any_shop):
    @any_shop.agora.action(approver=NOBODY)
    def refund():
        any_shop.db.session.execute(any_shop.db.text("UPDATE orders SET balance = 0 WHERE id = 9"))
        any_shop.db.session.commit()
        abort(404)

    assert any_shop.call(call("refund"))["status"] == "failed"


def test_an_action_whose_writes_cannot_be_saved_is_unknown_since_it_has_run(shop):
    shop.agora.errorhandler(shop.db.exc.IntegrityError)(lambda error: "That exists already.")
    shop.agora.action(approver=NOBODY, name="add")(lambda: shop.db.session.add(shop.Order(id=1)))
    assert shop.call(call("add"))["status"] == "unknown"


def test_a_refusal_is_rolled_back_although_the_host_commits_at_teardown(shop):
    shop.app.teardown_request(lambda error: shop.db.session.commit())

    @shop.agora.action(approver=NOBODY)
    def refund():
        shop.db.session.add(shop.Payment(amount=40))
        return jsonify(error="Too late"), 409

    approval = shop.call(call("refund"))
    assert (approval["status"], shop.paid) == ("failed", [])
    assert "Too late" in approval["result"]


def test_a_declared_error_is_a_refusal_in_actions_reads_and_checks(desk):
    class Overdrawn(ValueError):
        pass

    desk.agora.errorhandler(ValueError)(lambda error: f"No: {error} at {request.host}")
    refuse = raising(Overdrawn("overdrawn"))
    desk.agora.action(name="act", approver=NOBODY)(refuse)
    desk.agora.tool(name="read")(refuse)
    desk.agora.action(name="checked", check=refuse)(lambda: None)
    [approval] = desk.send([call("act"), call("read"), call("checked")])["approvals"]
    assert approval["status"] == "failed"
    assert desk.told == ["No: overdrawn at localhost"] * 3


@pytest.mark.parametrize(
    ("kind", "handler"),
    [(Exception, lambda error: "Sorry"), (OSError, raising(KeyError())), (OSError, print)],
    ids=["for everything", "raising", "with no text"],
)
def test_a_handler_that_cannot_know_leaves_the_outcome_unknown(desk, kind, handler):
    desk.agora.errorhandler(kind)(handler)
    desk.agora.action(name="act", approver=NOBODY)(raising(TimeoutError()))
    assert desk.send(call("act"))["approvals"][0]["status"] == "unknown"


def test_an_errorhandler_wants_a_class(desk):
    with pytest.raises(ConfigurationError, match="exception class"):
        desk.agora.errorhandler(404)


@pytest.mark.parametrize("approver", [NOBODY, "requester"])
def test_a_call_that_was_stopped_but_still_runs_is_not_repeated(make_desk, approver):
    desk, paid, go = make_desk(**Host.LIVE), [], threading.Event()

    @desk.agora.action(approver=approver)
    def refund(number: int):
        paid.append(number)
        go.wait(30)

    desk.start().steps[:] = [call("refund", number=7)]
    run = desk.user().post("/ui/send", {"message": "Refund"}).json
    if approver == "requester":
        desk.user().approve(wait_until(lambda: desk.inbox("customer"))[0]["id"])
    wait_until(lambda: paid)
    run_id = desk.user().get(f"/threads/{run['threadId']}").json["activeRunId"]
    [approval] = desk.user().post(f"/runs/{run_id}/cancel").json["approvals"]
    assert desk.send(call("refund", number=7), after=run)["approvals"] == []
    assert "still running" in desk.told[-1]
    go.set()
    desk.user().wait_for(f"/approvals/{approval['id']}", "succeeded")
    assert paid == [7]


@pytest.mark.parametrize("error", [ConnectionError(), ToolError("The bank is down")])
def test_a_second_attempt_cannot_say_that_the_first_had_no_effect(make_desk, error):
    desk, attempts, go = make_desk(**Host.LIVE), [], threading.Event()

    @desk.agora.action(approver=NOBODY, idempotent=True, timeout=0.2)
    def refund():
        attempts.append(1)
        if len(attempts) > 1:
            raise error
        go.wait(30)
        return "Paid"

    [approval] = desk.send(call("refund"))["approvals"]
    assert approval["status"] == "unknown"
    go.set()
    assert desk.user().wait_for(f"/approvals/{approval['id']}", "succeeded")["result"] == "Paid"


def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments, **named):
        return function(*arguments, **named)

    return wrapper


async def coroutine():
    raise AssertionError


def generator():
    yield


async def async_generator():
    yield


@pytest.mark.parametrize("body", [coroutine, generator, async_generator])
def test_a_function_that_does_not_run_when_called_is_refused_by_name(desk, body):
    with pytest.raises(ConfigurationError, match=body.__name__):
        desk.agora.action(functools.partial(body))
    desk.agora.action(approver=NOBODY)(logged(body))
    desk.agora.action(name="guarded", approver=NOBODY, check=logged(body))(lambda: None)
    [approval] = desk.send([call(body.__name__), call("guarded")])["approvals"]
    assert approval["status"] == "failed"
    assert all(f"{body.__name__} returned" in text for text in desk.told)


def test_an_action_that_leaves_its_work_to_a_thread_is_not_done(desk):
    with ThreadPoolExecutor() as pool:
        desk.agora.action(name="pay", approver=NOBODY)(lambda: pool.submit(print))
        assert desk.send(call("pay"))["approvals"][0]["status"] == "unknown"


@pytest.mark.parametrize(
    "actor", [Actor("ghost", roles=["customer"]), Actor("20", roles=["customer"], tenant="a")]
)
def test_an_action_that_could_never_execute_for_this_actor_is_not_proposed(desk, actor):
    desk.host.add_refund(approver="finance", roles=["customer"])
    desk.start().steps[:] = [call("refund", number=7, amount=40)]
    assert desk.agora.ask("Refund", actor=actor).approvals == []
    assert "loader does not know" in desk.told[-1]


def test_two_calls_cannot_pass_one_check_at_once(make_shop, database_url):
    shops = [make_shop(**Host.LIVE, SQLALCHEMY_DATABASE_URI=database_url) for _ in range(2)]
    both = threading.Barrier(2)
    for shop in shops:

        def check(shop=shop):
            if shop.balance() < 100:
                raise ToolError("Nothing is left.")

        def refund(number: int):
            # Both would be inside by now, if nothing kept them apart.
            with pytest.raises(threading.BrokenBarrierError):
                both.wait(0.5)
            shops[0].set_balance(0)

        shop.agora.action(approver="finance", check=check)(refund)
    cards = [shops[0].call(call("refund", number=1), by=by) for by in ("customer", "neighbour")]
    for shop, card in zip(shops, cards, strict=True):
        shop.start().user("finance").approve(card["id"])
    finance, ended = shops[0].user("finance"), ("succeeded", "failed", "unknown")
    statuses = [finance.wait_for(f"/approvals/{card['id']}", *ended)["status"] for card in cards]
    assert sorted(statuses) == ["failed", "succeeded"]
