"""A row whose JSON cannot be read runs nothing, hides nothing, and can be ended."""

import json

import pytest
import sqlalchemy as sa

from flask_agora.testing import call
from tests.faults.test_local_harm import nested

CUT, DEEP = '{"a', json.dumps(nested(300))
OF_APPROVAL = [
    *(("approvals", "arguments", text) for text in (CUT, DEEP, "[" * 3000 + "]" * 3000, "7")),
    *(("approvals", column, CUT) for column in ("approver", "details", "stages", "given")),
    ("approvals", "approver", "[[]]"),
    ("approvals", "stages", "[1]"),
]
AROUND_IT = [
    ("runs", "input", CUT),
    ("runs", "state", CUT),
    ("runs", "state", "7"),
    ("runs", "hold", CUT),
    ("calls", "arguments", CUT),
    ("calls", "state", CUT),
]
OF_THREAD = ("threads", "state", CUT)
LISTS = [
    *(f"/dashboard/{name}" for name in ("approvals", "runs", "threads", "audit", "health")),
    *(f"/governance/{name}" for name in ("approvals", "runs", "audit")),
]


def each(damages):
    return pytest.mark.parametrize("damage", damages, ids=lambda d: f"{d[0]}.{d[1]}-{len(d[2])}")


def spoil(desk, approval, table, column, text):
    key = "id" if table == "threads" else "thread_id"
    update = sa.text(f"UPDATE agora_{table} SET {column} = :text WHERE {key} = :thread")
    with desk.host.runtime.store.write() as connection:
        connection.execute(update, {"text": text, "thread": approval["threadId"]})


def flask(desk, command):
    return desk.host.app.test_cli_runner().invoke(args=f"agora {command}", catch_exceptions=False)


def checks(desk):
    return {
        check["name"]: check["status"] for check in desk.user(None).get("/ready").json["checks"]
    }


@pytest.fixture(params=["blocking", "independent"])
def asked(request, desk):
    desk.ran = desk.host.add_refund(approver="finance", mode=request.param)
    desk.agora.notifier(lambda notification: None)
    return desk.refund()


@each([*OF_APPROVAL, *AROUND_IT, OF_THREAD])
def test_it_hides_nothing_and_runs_nothing_and_its_user_can_be_erased(desk, asked, damage):
    other = desk.refund(by="customer-b")
    spoil(desk, asked, *damage)
    root, finance, run = desk.user("root"), desk.user("finance"), asked["runId"]
    answers = [root.get(path) for path in (*LISTS, f"/dashboard/runs/{run}")]
    answers += [finance.get("/inbox"), finance.get("/approvals/mine")]
    answers += [desk.user().get(path) for path in ("/threads", f"/runs/{run}")]
    assert {
        each.request.path: each.status_code for each in answers if each.status_code != 200
    } == {}
    assert other["id"] in root.get("/governance/approvals").text

    assert finance.approve(asked["id"]).status_code in (200, 404, 409)
    desk.host.sweep()
    assert desk.ran == []
    who = "--user 7 --tenant a"
    assert asked["id"] in flask(desk, f"export {who}").stdout
    assert flask(desk, f"erase {who} --yes --stop").exit_code == 0
    assert [row["id"] for row in desk.host.rows("approvals")] == [other["id"]]


@pytest.mark.parametrize(
    ("way", "column"),
    [
        *(("reject", column) for column in ("arguments", "approver", "stages")),
        ("withdraw", "details"),
        ("delete", "arguments"),
        ("expire", "arguments"),
    ],
)
def test_a_damaged_approval_is_reported_until_it_is_ended(desk, asked, way, column, later):
    spoil(desk, asked, "approvals", column, CUT)
    root, id = desk.user("root"), asked["id"]
    assert desk.look(asked)["details"]["unreadable"]
    assert root.approve(id).json["code"] == "unreadable"
    assert checks(desk)["approvals"] == "warn"
    assert id in root.get("/dashboard/health").text
    assert desk.user("admin-b").get("/governance/health").json["badRows"] == []
    assert f"Approval {id} cannot run" in flask(desk, "check").output

    if way == "reject":
        root.reject(id)
    elif way == "withdraw":
        desk.user().post(f"/approvals/{id}/withdraw", {})
    elif way == "delete":
        desk.user().delete(f"/threads/{asked['threadId']}")
    else:
        later(8 * 24 * 3600)
        desk.host.sweep()
    [row] = desk.host.rows("approvals")
    assert row["status"] == {"reject": "rejected", "expire": "expired"}.get(way, "cancelled")
    assert row[column] == CUT
    assert "approvals" not in checks(desk)
    assert desk.ran == []


@each([OF_APPROVAL[0], *AROUND_IT])
def test_its_thread_goes_on(desk, asked, damage):
    spoil(desk, asked, *damage)
    again = desk.refund(number=8, after=asked)
    assert desk.user("finance").approve(again["id"]).json["status"] == "succeeded"
    assert desk.ran == [(8, 40)]
    parts = [part["type"] for message in desk.request.messages for part in message.parts]
    assert parts.count("call") == parts.count("result") == 2


def test_the_same_call_can_be_asked_for_again(desk, asked):
    spoil(desk, asked, *OF_APPROVAL[0])
    assert desk.refund(after=asked)["status"] == "pending"


@each([OF_APPROVAL[0], ("decisions", "identity", CUT)])
def test_one_that_is_damaged_after_its_approval_fails(desk, asked, damage, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(desk.host.runtime.jobs, "start_entry", lambda entry: None)
        assert desk.user("finance").approve(asked["id"]).json["status"] == "approved"
    spoil(desk, asked, *damage)
    desk.host.expire_leases()
    desk.host.sweep()
    assert (desk.look(asked)["status"], desk.ran) == ("failed", [])
    assert "Its stored data is unreadable." in desk.heard(asked)


@each(AROUND_IT[:4])
@pytest.mark.parametrize("way", ["cancel", "delete"])
def test_a_damaged_run_is_never_claimed_and_is_reported_until_it_is_ended(desk, damage, way):
    desk.host.add_refund()
    asked = desk.refund()
    id, steps = asked["runId"], len(desk.host.rows("ledger"))
    for change in (damage, ("runs", "status", "running"), ("runs", "lease_until", 1)):
        spoil(desk, asked, *change)
    assert desk.host.sweep() == {"rows set aside": 1}
    with pytest.raises(Exception, match="unreadable"):
        desk.host.runtime.jobs.run("run.resume", id)
    assert id in desk.user("root").get("/dashboard/health").text
    output = flask(desk, "check").output
    assert f"Run {id} cannot be recovered" in output
    assert "Nothing has picked up" not in output

    if way == "cancel":
        assert desk.user().post(f"/runs/{id}/cancel", {}).json["status"] == "cancelled"
    else:
        assert desk.user().delete(f"/threads/{asked['threadId']}").status_code == 200
    assert desk.host.sweep() == {}
    assert desk.host.rows("approvals")[0]["status"] == "cancelled"
    assert len(desk.host.rows("ledger")) == steps


def test_a_damaged_call_of_a_recovered_run_is_not_run(desk):
    desk.host.add_refund()
    asked, read = desk.refund(), []

    @desk.agora.tool
    def look_up() -> None:
        read.append(1)

    for change in ({"tool": "look_up", "status": "open", "arguments": CUT}).items():
        spoil(desk, asked, "calls", *change)
    for change in ({"status": "running", "lease_until": 1}).items():
        spoil(desk, asked, "runs", *change)
    desk.host.sweep()
    assert (read, desk.told) == ([], ["The call's stored data is unreadable."])


def test_a_damaged_thread_takes_no_message(desk):
    turn = desk.send()
    spoil(desk, turn, *OF_THREAD)
    assert desk.send(call("refund"), after=turn, expect=409)["code"] == "unreadable"
    assert desk.user().delete(f"/threads/{turn['threadId']}").status_code == 200


@each([("messages", column, text) for column in ("parts", "metadata") for text in (CUT, "[7]")])
def test_a_damaged_message_is_shown_and_kept_and_never_reaches_a_model(desk, damage):
    desk.host.add_refund(approver="finance")
    asked, user = desk.refund(), desk.user()
    spoil(desk, asked, *damage)
    thread, steps = asked["threadId"], len(desk.host.rows("ledger"))
    pages = [user.get(f"/threads/{thread}"), user.get(f"/?thread={thread}")]
    pages += [desk.user("finance").get(f"/inbox/{asked['id']}")]
    pages += [desk.user("root").get(f"/dashboard/runs/{asked['runId']}")]
    assert [page.status_code for page in pages] == [200] * 4
    assert ("This message is unreadable" in pages[1].text) == (damage[1] == "parts")

    answer = pages[0].json["messages"][-1]["id"]
    rating = user.post(f"/threads/{thread}/messages/{answer}/feedback", {"value": "up"})
    fork = user.post(f"/threads/{thread}/fork", {})
    turn = user.post("/chat", {"message": "Hello?", "threadId": thread})
    assert [each.json["code"] for each in (rating, fork, turn)] == ["unreadable"] * 3
    assert len(desk.host.rows("ledger")) == steps
    assert damage[2] in [row[damage[1]] for row in desk.host.rows("messages")]
    assert flask(desk, "erase --user 7 --tenant a --yes --stop").exit_code == 0
    assert desk.host.rows("messages") == []


@pytest.mark.parametrize("change", ["audit SET facts", "audit_parts SET value"])
def test_a_damaged_audit_entry_is_shown_as_its_text(desk, change):
    desk.host.add_refund()
    asked = desk.refund()
    desk.user().reject(asked["id"])
    with desk.host.runtime.store.write() as connection:
        connection.exec_driver_sql(f"UPDATE agora_{change} = '{{garbled'")
    for path in ("/dashboard/audit", "/governance/audit", "/governance/audit/export?format=jsonl"):
        assert "{garbled" in desk.user("root").get(path).text
    assert desk.user().get(f"/inbox/{asked['id']}").status_code == 200


def test_check_lists_approvals_in_tables_that_are_yet_to_be_migrated(make_desk):
    old = make_desk()
    old.host.add_refund()
    bad, gone = old.refund(1), old.refund(2)
    spoil(old, bad, *OF_APPROVAL[0])
    with old.host.runtime.store.write() as connection:
        connection.exec_driver_sql("UPDATE agora_version SET version_num = '0001'")
        connection.exec_driver_sql("ALTER TABLE agora_approvals DROP COLUMN stages")
    output = flask(make_desk(), "check").output
    assert "will be migrated at first use" in output
    assert f"Approval {bad['id']} cannot run" in output
    assert f"Approval {gone['id']} is for refund, which the app does not declare" in output
