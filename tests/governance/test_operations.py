"""Pauses, unknown outcomes, the cap on executions, and the settled signal."""

import threading

import pytest
import sqlalchemy as sa

from flask_agora import ALL_TENANTS, NOBODY, OutcomeUnknown, Refusal, signals
from flask_agora.governance import pauses
from flask_agora.testing import call
from tests.support.host import USERS, Host
from tests.support.processes import wait_until


def test_a_paused_tool_is_refused_in_that_tenant_until_it_is_unpaused(desk):
    ran = desk.host.add_refund(approver=NOBODY)
    desk.agora.tool(name="find")(lambda: "Found")
    made = [desk.agora.pause(tool=n, tenant="a", reason="Fraud") for n in ("refund", "find")]
    desk.send([call("find"), call("refund", number=7, amount=1)])
    assert ["paused" in text and "Fraud" not in text for text in desk.told] == [True, True]
    desk.refund(2, by="customer-b")
    desk.agora.unpause(made[0].id)
    desk.refund(3)
    assert ran == [(7, 2), (7, 3)]
    events = [entry["event"] for entry in desk.trail("a", event="pause")]
    assert events == ["pause.set", "pause.set", "pause.cleared"]


def test_a_paused_tenant_or_agent_makes_no_model_call(desk):
    desk.agora.agent("night")
    desk.agora.pause(tenant="a")
    desk.agora.pause(agent="night", tenant=ALL_TENANTS)
    assert desk.send(expect=503)["code"] == "paused"
    assert desk.send(by="customer-b", agent="night", expect=502)["code"] == "paused"
    assert not hasattr(desk, "request")
    assert desk.send(by="customer-b")["text"] == "Done."


def test_a_paused_approval_stays_pending_and_can_be_approved_afterwards(desk, mode):
    ran = desk.host.add_refund(mode=mode)
    approval = desk.refund()
    pause = desk.agora.pause(agent="default", tenant="a")
    refusal = desk.user().approve(approval["id"])
    assert (refusal.status_code, refusal.json["code"], ran) == (409, "paused", [])
    desk.agora.unpause(pause.id)
    assert desk.user().approve(approval["id"]).json["status"] == "succeeded"


def test_the_claim_obeys_a_pause_that_this_process_has_not_cached(make_desk, mode):
    desk, other = make_desk(), make_desk()
    checks = []

    def pause_just_before_the_claim():
        checks.append(other.agora.pause(tool="refund", tenant="a") if checks else None)

    ran = desk.host.add_refund(mode=mode, check=pause_just_before_the_claim)
    ran_elsewhere = other.host.add_refund()
    done = desk.user().approve(desk.refund()["id"]).json
    assert (done["status"], ran) == ("failed" if mode == "blocking" else "approved", [])
    other.agora.unpause(checks[-1].id)
    assert ran_elsewhere == ([] if mode == "blocking" else [(7, 40)])


def test_a_tenants_governor_pauses_and_clears_only_its_own(desk):
    runtime, admin = desk.host.runtime, USERS["admin"]
    own = runtime.pauses.pause(admin, "a", "tenant")
    assert runtime.pauses.pause(admin, "a", "tenant") == own
    imposed, foreign = desk.agora.pause(tenant="a"), desk.agora.pause(tenant="b")
    desk.agora.pause(tenant=ALL_TENANTS, reason="Tenant b was breached")
    listed = runtime.pauses.listing("a")
    assert [(p["tenant"], p["canClear"], p["reason"]) for p in listed] == [
        ("a", True, ""),
        ("a", False, ""),
        (None, False, ""),
    ]
    for attempt, reason in [
        (lambda: runtime.pauses.clear(admin, "a", imposed.id), "all tenants"),
        (lambda: runtime.pauses.clear(admin, "a", foreign.id), "no such pause"),
        (lambda: runtime.pauses.pause(admin, "a", "tenant", tenant="b"), "own tenant"),
        (lambda: runtime.pauses.pause(admin, "a", "tool", "refnud"), "no tool named"),
    ]:
        with pytest.raises(Refusal, match=reason):
            attempt()


def test_rules_and_pauses_cost_a_turn_with_a_read_no_statement(make_desk, monkeypatch):
    monkeypatch.setattr(pauses, "CACHE_SECONDS", 3600)
    desk = make_desk(AGORA_PERMISSIONS={"mode": "strict", "allow": ["find"]})
    desk.agora.tool(name="find")(lambda: "Found")
    first, statements = desk.send(), []
    engine = desk.host.runtime.store.engine
    sa.event.listen(engine, "before_cursor_execute", lambda *args: statements.append(args[2]))
    desk.send(call("find"), after=first)
    assert desk.told == ["Found"]
    assert statements
    assert not [s for s in statements if any(t in s for t in ("pauses", "audit", "approvals"))]


def settle(desk, name, approval, **found):
    with desk.host.app.app_context():
        return desk.host.runtime.decisions.settle_unknown(USERS[name], approval["id"], **found)


def test_an_unknown_outcome_is_not_repeated_unasked_and_only_an_operator_settles_it(desk):
    @desk.agora.action(approver=NOBODY)
    def refund(number: int, amount: int) -> None:
        raise OutcomeUnknown("The bank did not answer.")

    approval = desk.refund()
    assert (approval["status"], desk.refund(after=approval)) == ("unknown", None)
    for name, reason in [("customer", "Only an operator"), ("admin-b", "no such")]:
        with pytest.raises(Refusal, match=reason):
            settle(desk, name, approval, succeeded=True)
    assert settle(desk, "admin", approval, succeeded=True, note="Ref 12")["status"] == "succeeded"
    with pytest.raises(Refusal, match="not unknown"):
        settle(desk, "admin", approval, succeeded=False)
    assert "it took effect. Ref 12" in desk.heard(approval)
    last = desk.trail()[-1]
    assert (last["event"], last["actor"]) == ("action.settled", "30")


def test_a_late_result_does_not_overrule_the_operator_but_is_logged(desk):
    answer = threading.Event()

    @desk.agora.action(approver=NOBODY, timeout=0.05)
    def refund(number: int, amount: int) -> str:
        answer.wait(60)
        return "Paid"

    approval = desk.refund()
    settle(desk, "admin", approval, succeeded=False)
    answer.set()
    [late] = wait_until(lambda: desk.trail(event="action.late_result"))
    assert late["content"]["result"] == {"status": "succeeded", "text": "Paid"}
    assert desk.look(approval)["status"] == "failed"


def test_all_processes_together_keep_to_the_cap_on_executions(make_desk, database_url):
    config = {"AGORA_DATABASE_URL": database_url, "AGORA_APPROVAL_LIMITS": {"executing": 2}}
    # With a long lease, only a finished action can have started the next one.
    desks = [make_desk(**Host.LIVE | config | {"AGORA_LEASE_SECONDS": 600}) for _ in range(2)]
    go, inside, peaks = threading.Event(), set(), []

    def refund(number: int, amount: int) -> None:
        inside.add(number)
        peaks.append(len(inside))
        go.wait(60)
        inside.remove(number)

    checked = []
    for desk in desks:
        desk.agora.action(approver="finance")(refund)
        desk.agora.hook("before_tool")(lambda call: checked.append(1))
    cards = desks[0].send([call("refund", number=n, amount=1) for n in range(6)])["approvals"]
    for number, card in enumerate(cards):
        desks[number % 2].user("finance").approve(card["id"])
    wait_until(lambda: len(checked) == 12 and len(inside) >= 2)
    go.set()
    for card in cards:
        desks[0].user().wait_for(f"/approvals/{card['id']}", "succeeded")
    assert (len(peaks), max(peaks)) == (6, 2)


def test_the_settled_signal_is_sent_until_it_is_delivered(desk, mode, later):
    ran, asked, got = desk.host.add_refund(mode=mode), [], []

    def flaky(app, approval):
        got.append(approval["status"])
        if len(got) < 3:
            raise ConnectionError

    def notify(app, approval):
        asked.append((approval["id"], approval["tenant"]))
        raise ConnectionError

    with (
        signals.approval_settled.connected_to(flaky, desk.host.app),
        signals.approval_requested.connected_to(notify, desk.host.app),
    ):
        approval = desk.refund()
        assert desk.user().approve(approval["id"]).json["status"] == "succeeded"
        desk.host.sweep()
        assert len(got) == 1
        for _ in range(4):
            later(3601)
            desk.host.sweep()
    assert (asked, got, ran) == ([(approval["id"], "a")], ["succeeded"] * 3, [(7, 40)])
