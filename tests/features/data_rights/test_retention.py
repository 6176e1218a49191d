import pytest

from flask_agora import ConfigurationError, OutcomeUnknown
from tests.features.data_rights.traces import all_rows, flask
from tests.support.host import USERS
from tests.support.model_server import call


def age(host, days):
    with host.runtime.store.write() as connection:
        for table, column in (
            ("threads", "updated_at"),
            ("threads", "deleted_at"),
            ("audit", "created_at"),
        ):
            statement = f"UPDATE agora_{table} SET {column} = {column} - {days * 86_400}"
            connection.exec_driver_sql(statement)


def titles(host):
    return sorted(row["title"] for row in host.rows("threads"))


def test_pruning_removes_old_and_deleted_threads_with_their_files(make_host, database_url):
    host = make_host(AGORA_DATABASE_URL=database_url)
    user = host.user()
    files = [host.agora.upload("a.txt", data, actor=USERS["customer"]) for data in (b"1", b"2")]
    user.chat("Old", attachments=[{"mediaId": files[0]}])
    forked = user.chat("Forked", attachments=[{"mediaId": files[1]}])["threadId"]
    revived = user.chat("Revived")["threadId"]
    age(host, 31)
    user.post(f"/threads/{forked}/fork", {})
    user.chat(threadId=revived)
    user.delete(f"/threads/{user.chat('Deleted')['threadId']}")
    host.sweep()
    host.runtime.hub.flush()
    stored = all_rows(host)
    assert "threads 3" in flask(host, "prune", "--days", "30", "--dry-run").output
    assert all_rows(host) == stored
    assert "threads 1" in flask(host, "prune").output
    assert titles(host) == ["Forked", "Forked", "Old", "Revived"]
    assert "threads 2" in flask(host, "prune", "--days", "30").output
    assert titles(host) == ["Forked", "Revived"]
    assert {bytes(row["data"]) for row in host.rows("blobs")} == {b"2"}
    assert all_rows(host)["agora_ledger"] == stored["agora_ledger"]


def test_pruning_can_be_kept_to_a_user_or_a_tenant(host):
    for name in ("customer", "neighbour", "customer-b", "stray"):
        host.user(name).chat(name)
    age(host, 2)
    host.agora.prune(days=1, actor=USERS["customer"])
    assert titles(host) == ["customer-b", "neighbour", "stray"]
    host.agora.prune(days=1, tenant="b")
    assert titles(host) == ["neighbour", "stray"]
    with pytest.raises(ValueError, match="more than 0"):
        host.agora.prune(days=0)


def test_the_sweeper_applies_each_tenants_period_once_an_hour(make_host):
    host = make_host(
        AGORA_RETENTION={"days": 30, "tenants": {"a": 7, "b": None}, "deleted_days": 3}
    )
    for name in ("customer", "customer-b", "stray"):
        host.user(name).chat(name)
    age(host, 8)
    host.user().delete(f"/threads/{host.user().chat('deleted')['threadId']}")
    host.sweep()
    assert titles(host) == ["customer-b", "deleted", "stray"]
    age(host, 23)
    host.sweep()
    assert len(titles(host)) == 3
    with host.runtime.store.write() as connection:
        connection.exec_driver_sql(
            "UPDATE agora_counters SET value = value - 3600 WHERE name = 'retention'"
        )
    host.sweep()
    assert titles(host) == ["customer-b"]


def test_without_retention_an_unused_thread_stays(host):
    host.user().chat("Old")
    age(host, 9999)
    host.sweep()
    assert titles(host) == ["Old"]


def test_deleting_a_thread_does_not_hide_an_unknown_outcome_from_operators(host, model):
    @host.agora.action
    def pay() -> str:
        raise OutcomeUnknown("No answer.")

    model.script([call("pay"), "Unknown."])
    result = host.user().chat()
    host.user().approve(result["approvals"][0]["id"])
    host.user().delete(f"/threads/{result['threadId']}")
    assert host.agora.prune().skipped == [result["threadId"]]


def test_old_audit_entries_lose_their_content_and_keep_who_did_what(make_host, model, database_url):
    host = make_host(AGORA_DATABASE_URL=database_url, AGORA_RETENTION={"audit_days": 90})
    host.add_refund()
    model.script([call("refund", number=7, amount=40), "Done."])
    host.user().approve(host.user().chat()["approvals"][0]["id"])
    assert host.agora.prune().deleted == {}
    age(host, 91)
    host.agora.prune()
    [entry] = host.user("admin").get("/governance/audit?event=approval.approved").json["items"]
    assert (entry["actor"], entry["content"]) == ("7", None)


def test_a_period_of_nothing_is_refused(make_host):
    with pytest.raises(ConfigurationError, match="AGORA_RETENTION"):
        make_host(AGORA_RETENTION={"days": 0})
