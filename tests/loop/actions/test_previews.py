"""An approval is of the facts that its card showed."""

import itertools
import json

import pytest

from flask_agora import Refusal, signals
from flask_agora.testing import call


def add_payout(shop, **options):
    @shop.agora.action(
        **{"approver": "finance", "preview": lambda: {"Balance": shop.balance()}} | options
    )
    def payout(number: int = 1):
        shop.pay(shop.balance())

    return shop.call(call("payout"))


def test_a_decision_on_facts_that_have_changed_is_refused_and_asked_again(shop, mode):
    card, finance = add_payout(shop, mode=mode), shop.user("finance")
    shop.set_balance(9000)
    refused = finance.approve(card["id"])
    assert (refused.status_code, refused.json["code"], shop.paid) == (409, "changed", [])
    now = refused.json["approval"]
    assert (now["id"], now["status"], now["revision"]) == (card["id"], "pending", 2)
    assert now["details"]["preview"] == {"Balance": "9000"}
    assert now["details"]["previous"]["preview"] == {"Balance": "100"}
    assert [finance.approve(card["id"], revision=n).status_code for n in (1, 3, 2)] == [
        409,
        409,
        200,
    ]
    assert shop.paid == [9000]
    seen = [
        (entry["event"], entry["facts"]["revision"], entry["content"]["preview"]["Balance"])
        for entry in shop.trail(subject=card["id"])[:3]
    ]
    assert seen == [
        ("approval.requested", 1, "100"),
        ("approval.changed", 2, "9000"),
        ("approval.approved", 2, "9000"),
    ]


@pytest.mark.parametrize(
    ("who", "path", "headers"),
    [
        ("finance", "/approvals/{id}", {}),
        ("finance", "/approvals/mine", {}),
        ("finance", "/inbox", {}),
        ("finance", "/inbox", {"HX-Request": "true"}),
        ("admin", "/dashboard/approvals", {}),
        ("admin", "/dashboard/approvals/{id}", {}),
        ("customer", "/?thread={threadId}", {}),
    ],
)
def test_a_card_is_worked_out_again_wherever_it_is_shown(shop, who, path, headers):
    card = add_payout(shop)
    shop.set_balance(987654)
    assert "987654" in shop.user(who).get(path.format(**card), headers=headers).text
    assert shop.host.rows("approvals")[0]["revision"] == 2


def test_a_change_after_approval_makes_it_pending_again(shop, mode):
    card, asked = add_payout(shop, mode=mode), []

    @shop.agora.hook("before_tool")
    def just_before_executing(call):
        shop.set_balance(9000)

    def tell(app, approval):
        asked.append(approval.revision)

    with signals.approval_requested.connected_to(tell, shop.app):
        again = shop.user("finance").approve(card["id"]).json
    assert (again["status"], again["revision"], again["decidedBy"]) == ("pending", 2, None)
    assert (asked, shop.paid) == ([2], [])
    run = shop.user().get(f"/runs/{card['runId']}").json
    assert run["status"] == ("waiting" if mode == "blocking" else "completed")
    assert "(was 100)" in shop.user("finance").get("/inbox").text

    actor = shop.host.actors["finance"]
    with pytest.raises(Refusal, match="revision 2"):
        shop.agora.approve(card["id"], actor=actor)
    assert shop.agora.approve(card["id"], actor=actor, revision=2).status == "succeeded"
    assert shop.paid == [9000]


def test_notes_are_current_and_bind_nothing(shop):
    ages = itertools.count()
    card = add_payout(shop, notes=lambda: f"{next(ages)} days old")
    assert card["details"]["notes"] == "0 days old"
    assert "1 days old" in shop.user("finance").get("/inbox").text
    assert shop.user("finance").approve(card["id"]).json["status"] == "succeeded"


def test_a_preview_that_can_no_longer_be_worked_out_stops_the_action(shop):
    card = add_payout(shop)
    shop.sql("DELETE FROM orders")
    assert shop.user("finance").get("/inbox").status_code == 200
    assert (shop.user("finance").approve(card["id"]).json["status"], shop.paid) == ("failed", [])


def test_an_edit_is_a_new_revision_with_its_own_preview(shop):
    shop.set_balance(5)
    card = add_payout(shop, preview=lambda number: str(shop.balance(number)))
    done = shop.user("finance").approve(card["id"], arguments={"number": 2}).json
    assert (done["status"], done["revision"], done["details"]["preview"]) == ("succeeded", 2, "100")


def test_a_typed_yes_does_not_approve_what_has_changed(shop):
    card = add_payout(shop, approver="requester")
    shop.set_balance(9000)
    for _ in range(2):
        refusal = shop.user().chat("yes", expect=409, threadId=card["threadId"])
    assert (refusal["code"], shop.paid) == ("changed", [])
    assert "9000" in refusal["message"]
    assert f"#{card['id']}/2" in refusal["message"]
    shop.user().chat(f"yes #{card['id']}/2", threadId=card["threadId"])
    assert shop.paid == [9000]


def test_an_ag_ui_client_names_the_revision(make_shop):
    shop = make_shop(AGORA_AG_UI=True)
    card = add_payout(shop, approver="requester")
    shop.set_balance(9000)

    def resume(**payload):
        entry = {"interruptId": card["id"], "status": "resolved", "payload": payload}
        body = {"threadId": card["threadId"], "runId": "r", "messages": [], "resume": [entry]}
        with shop.user().post("/ag-ui", body) as response:
            return response.status_code, response.text

    status, text = resume(approved=True)
    assert (status, json.loads(text)["approval"]["revision"]) == (409, 2)
    assert (resume(approved=True, revision=2)[0], shop.paid) == (200, [9000])


def test_an_a2ui_client_is_given_the_new_card(make_shop):
    shop = make_shop(AGORA_A2UI=True)
    card = add_payout(shop, approver="requester")
    shop.set_balance(9000)

    def press(revision):
        context = {"interruptId": card["id"], "revision": revision}
        body = {"action": {"name": "agora.approve", "context": context}}
        with shop.user().post("/a2ui", body) as response:
            return response.text

    surface = press(1)
    assert all(text in surface for text in ("deleteSurface", "9000", "100", '"revision":2'))
    assert shop.paid == []
    press(2)
    assert shop.paid == [9000]


def test_a_preview_is_never_an_objects_repr(shop):
    def preview():
        return shop.db.session.execute(shop.db.text("SELECT id, balance FROM orders")).first()

    assert add_payout(shop, preview=preview)["details"]["preview"] == {"id": "1", "balance": "100"}
    record = {"name": "other", "preview": lambda: {"Order": shop.db.session.get(shop.Order, 1)}}
    shop.agora.action(**record)(lambda: None)
    assert shop.send(call("other"))["approvals"] == []
    assert "ORM record Order" in shop.told[-1]
