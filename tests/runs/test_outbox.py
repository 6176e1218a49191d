"""What follows a commit is in the outbox until it is done."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from flask_agora import NOBODY, signals
from flask_agora.host.tasks import Shutdown
from flask_agora.loop.actions import executor
from flask_agora.runs import outbox
from flask_agora.testing import call
from tests.support.processes import free_port


def owed(host):
    return sorted(row["job"] for row in host.rows("outbox"))


def losing_jobs(host, monkeypatch):
    """As if the process died after each commit."""
    monkeypatch.setattr(host.runtime.jobs, "start_entry", lambda entry: None)


def test_a_turn_without_approvals_owes_nothing_and_a_decided_one_nothing_more(desk, mode):
    desk.host.add_refund(mode=mode)
    desk.send("Hello.")
    assert owed(desk.host) == []
    approval = desk.refund()
    assert owed(desk.host) == ["approval.expire"]
    desk.user().approve(approval["id"])
    assert (desk.look(approval)["status"], owed(desk.host)) == ("succeeded", [])


def test_an_approval_whose_job_was_lost_executes_once_in_either_mode(desk, mode, later):
    ran = desk.host.add_refund(mode=mode)
    approval = desk.refund()
    with pytest.MonkeyPatch.context() as patch:
        losing_jobs(desk.host, patch)
        desk.user().approve(approval["id"])
    assert (ran, desk.host.sweep(), owed(desk.host)) == ([], {}, ["approval.execute"])
    later(31)
    assert desk.host.sweep() == {"jobs sent again": 1}
    assert (ran, desk.look(approval)["status"], owed(desk.host)) == ([(7, 40)], "succeeded", [])


def test_a_request_for_approval_is_announced_after_a_crash(desk, later):
    desk.host.add_refund(approver="finance")
    heard = []
    with signals.approval_requested.connected_to(lambda app, approval: heard.append(approval.id)):
        with pytest.MonkeyPatch.context() as patch:
            losing_jobs(desk.host, patch)
            approval = desk.refund()
        for _ in range(2):
            later(31)
            desk.host.sweep()
    assert heard == [approval["id"]]


def test_the_actions_of_a_step_execute_in_order_each_after_the_last(desk):
    log = []
    desk.agora.action(name="pay", approver=NOBODY, check=lambda n: log.append(f"check {n}"))(
        lambda n: log.append(f"pay {n}")
    )
    desk.send([call("pay", n=n) for n in range(3)])
    assert log[3:] == [f"{what} {n}" for n in range(3) for what in ("check", "pay")]


def test_an_entry_of_an_unknown_job_waits_and_stops_no_other(desk, later):
    desk.host.add_refund(ttl=10)
    first, second = desk.refund(), desk.refund()
    with desk.host.runtime.store.write() as connection:
        connection.exec_driver_sql(
            f"UPDATE agora_outbox SET job = 'later.version' WHERE subject = '{first['id']}'"
        )
    later(11)
    desk.host.sweep()
    assert (desk.look(second)["status"], owed(desk.host)) == ("expired", ["later.version"])


def test_each_decision_is_a_row_and_an_approval_has_its_own_id(desk):
    desk.host.add_refund(approver=lambda amount: "finance" if amount > 50 else "requester")
    approval = desk.refund(10)
    desk.user().approve(approval["id"], arguments={"number": 7, "amount": 90})
    desk.user("finance").post(f"/approvals/{approval['id']}/reject", {"reason": "Too much"})
    decisions = sorted(desk.host.rows("decisions"), key=lambda row: row["id"])
    assert [(d["owner"], d["revision"], d["verdict"], d["reason"]) for d in decisions] == [
        ("7", 2, "edited", None),
        ("20", 2, "rejected", "Too much"),
    ]
    assert approval["id"] not in [row["id"] for row in desk.host.rows("calls")]


def test_a_stopping_process_starts_no_action_and_leaves_it_due(desk, mode):
    ran = desk.host.add_refund(mode=mode)
    approval = desk.refund()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Shutdown, "begun", True)
        desk.user().approve(approval["id"])
    assert (ran, desk.look(approval)["status"]) == ([], "approved")
    desk.host.sweep()
    assert (ran, desk.look(approval)["status"]) == ([(7, 40)], "succeeded")


def test_an_error_of_ours_before_the_claim_fails_the_approval(desk, mode, monkeypatch):
    ran = desk.host.add_refund(mode=mode)
    approval = desk.refund()
    monkeypatch.setattr(executor, "_claim", lambda *_: {}["bug"])
    desk.user().approve(approval["id"])
    assert (ran, desk.look(approval)["status"], owed(desk.host)) == ([], "failed", [])


def test_an_eager_caller_does_not_wait_for_a_database_that_a_check_needs(desk, mode, later):
    down = []

    def check():
        if down:
            sa.create_engine(f"postgresql+psycopg://127.0.0.1:{free_port()}/shop").connect()

    ran = desk.host.add_refund(mode=mode, check=check)
    approval = desk.refund()
    down.append(True)
    desk.user().approve(approval["id"])
    assert (ran, desk.look(approval)["status"]) == ([], "approved")
    down.clear()
    later(31)
    desk.host.sweep()
    assert ran == [(7, 40)]


def test_a_sweep_does_not_wait_for_receivers(desk, later):
    desk.host.add_refund(ttl=10)
    desk.refund()
    later(11)
    swept, heard = threading.Event(), []
    with signals.approval_settled.connected_to(lambda app, approval: heard.append(swept.wait(10))):
        with desk.host.runtime.jobs.eagerly():
            desk.host.runtime.sweeper.sweep()
            swept.set()
        assert heard == [True]


def test_a_job_that_outlasts_the_lease_is_not_started_again(make_desk):
    desk = make_desk(AGORA_LEASE_SECONDS=1)
    desk.host.add_refund()
    due_again = []

    def slow(app, approval):
        time.sleep(1.5)
        due_again.append(list(outbox.due(desk.host.runtime.store)))

    with signals.approval_requested.connected_to(slow):
        desk.refund()
    assert due_again == [[]]


def test_a_bare_yes_is_refused_while_another_action_of_the_step_executes(desk):
    answers = []

    def pay(n: int):
        if n == 1:
            with ThreadPoolExecutor() as pool:
                answers.append(pool.submit(desk.user().post, "/chat", yes).result())

    desk.agora.action(pay)
    turn = desk.send([call("pay", n=1), call("pay", n=2)])
    yes = {"message": "yes", "threadId": turn["threadId"]}
    first, second = turn["approvals"]
    desk.user().approve(first["id"])
    assert [(each.status_code, second["id"] in each.text) for each in answers] == [(409, True)]
    assert desk.user().post("/chat", yes).json["status"] == "completed"
