import csv
import io
import json
import re

from flask_agora import ALL_TENANTS, NOBODY, Actor
from flask_agora.governance import audit
from flask_agora.store.tables.governance import audit_parts


def exported(desk, format, tenant=ALL_TENANTS, **wanted):
    return "".join(
        audit.export(desk.host.runtime.store, audit.Filter(tenant=tenant, **wanted), format)
    )


def test_the_trail_shows_who_asked_who_decided_and_what_ran(make_desk, database_url, mode):
    desk = make_desk(AGORA_DATABASE_URL=database_url)
    desk.host.add_refund(approver=lambda amount: "finance" if amount > 10 else NOBODY, mode=mode)
    small, large, refused = desk.refund(5), desk.refund(40), desk.refund(50)
    desk.user("finance").approve(large["id"])
    desk.user("finance").reject(refused["id"], reason="Too much")

    def events(approval):
        return [entry["event"] for entry in desk.trail("a", subject=approval["id"])]

    executed = ["approval.approved", "action.started", "action.succeeded"]
    assert events(small) == executed
    assert events(large) == ["approval.requested", *executed]
    assert events(refused) == ["approval.requested", "approval.rejected"]
    approved, rejected = desk.trail(actor="20")
    assert (approved["actorName"], approved["owner"]) == ("Finance", "7")
    assert approved["content"] == {"arguments": {"number": 7, "amount": "40"}}
    assert (approved["facts"]["heldRoles"], approved["facts"]["byRequester"]) == (
        ["finance"],
        False,
    )
    assert rejected["content"] == {"reason": "Too much"}
    assert desk.trail("b") == desk.trail("") == []


def test_removing_a_persons_rows_leaves_the_log_and_nothing_of_them(desk):
    desk.host.actors["eve"] = Actor("eve@example.com", "Eve Example", tenant="a")
    desk.host.add_refund()
    approval = desk.refund("123.45", by="eve")
    desk.user("eve").approve(approval["id"])
    before = desk.trail()
    personal = re.compile(r"eve@|Eve|123\.45")
    assert personal.search(exported(desk, "jsonl"))
    with desk.host.runtime.store.write() as connection:
        connection.execute(audit_parts.delete().where(audit_parts.c.owner == "eve@example.com"))
    assert not personal.search(exported(desk, "jsonl"))
    assert [(e["id"], e["facts"]) for e in desk.trail()] == [(e["id"], e["facts"]) for e in before]


def test_no_exported_cell_is_a_formula_however_a_spreadsheet_splits_it(desk):
    names = ["=1+1", "+1", "-1", "@A1", "\t=1", " =1", "a;=1", 'a;"=1', "a\n=1", "\uff1d1", "Zoë"]
    with desk.host.runtime.store.write() as connection:
        for name in names:
            actor = Actor("=2", name, tenant="-a")
            audit.record(connection, "x", tenant="-a", actor=actor, content={"note": name})
    text = exported(desk, "csv").removeprefix("\ufeff")
    for delimiter in ",;\t":
        cells = [cell for row in csv.reader(io.StringIO(text), delimiter=delimiter) for cell in row]
        assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@\uff1d"))]
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row["actorName"].replace("'", "") for row in rows] == names
    assert [json.loads(line)["actorName"] for line in exported(desk, "jsonl").splitlines()] == names


def test_an_export_has_every_entry_of_the_tenant_once_and_in_order(desk):
    with desk.host.runtime.store.write() as connection:
        for number in range(1350):
            tenant = ("a", "b", ALL_TENANTS)[number % 3]
            audit.record(connection, "x.y", tenant=tenant, subject=str(number))
    lines = exported(desk, "jsonl", "a", event="x").splitlines()
    assert [int(json.loads(line)["subject"]) for line in lines] == list(range(0, 1350, 3))
    assert exported(desk, "jsonl", event="%") == exported(desk, "jsonl", until=0) == ""
