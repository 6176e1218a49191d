import io

import pytest

from flask_agora import testing
from flask_agora.features.workspace import Outcome
from flask_agora.values.errors import ConfigurationError
from tests.support.host import USERS, Host
from tests.support.model_server import call
from tests.support.processes import wait_until

UNASKED = {"allow": ["Bash", "Python", "Write"]}
TOTAL = """
import csv
total = sum(int(row["price"]) for row in csv.DictReader(open("uploads/orders.csv")))
open("total €.csv", "w").write(f"total\\n{total}\\n")
"""


@pytest.fixture
def host(make_host):
    return make_host(AGORA_WORKSPACE=True, AGORA_PERMISSIONS=UNASKED)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "agora-workspaces"


def upload(user, name, content):
    response = user.post("/attachments", data={"file": (io.BytesIO(content), name)})
    return {"mediaId": response.json["mediaId"]}


def run(user, model, command, **body):
    model.script([call("Bash", command=command), "Done."])
    return user.chat("Go", **body)["threadId"]


def download(user, thread, path):
    with user.get(f"/threads/{thread}/files/{path}") as response:
        return response.data if response.status_code == 200 else response.status_code


def test_the_agent_computes_on_an_uploaded_csv_and_the_owner_downloads_the_result(make_host, model):
    user = make_host(AGORA_WORKSPACE=True).user()
    model.script([call("Python", code=TOTAL), "It is in the file."])
    orders = upload(user, "orders.csv", b"item,price\ntea,3\ncake,4\n")
    asked = user.chat("Add up", attachments=[orders])
    thread = asked["threadId"]
    assert "uploads/orders.csv (24 bytes)" in model.requests[0].text
    assert download(user, thread, "total €.csv") == 404
    user.approve(asked["approvals"][0]["id"])
    [result] = [message for message in user.messages(thread) if message["role"] == "tool"]
    [file] = result["metadata"]["files"]
    with user.client.get(file["url"]) as response:
        assert response.data == b"total\n7\n"
        assert response.headers["Content-Disposition"].startswith("attachment")
        assert response.content_type == "application/octet-stream"
    assert f'href="{file["url"]}"' in user.get(f"/?thread={thread}").text


def test_a_command_that_is_stopped_after_it_wrote_is_not_recorded_as_failed(make_host, model):
    host = make_host(AGORA_WORKSPACE={"limits": {"seconds": 1}}, AGORA_PERMISSIONS=UNASKED)
    user = host.user()
    thread = run(user, model, "echo half > report; sleep 60")
    assert download(user, thread, "report") == b"half\n"
    assert [row["status"] for row in host.rows("approvals")] == ["unknown"]


def test_reads_run_at_once_and_rules_apply_to_them(make_host, model):
    rules = {"mode": "acceptEdits", "deny": ["Read(private/**)"]}
    user = make_host(AGORA_WORKSPACE=True, AGORA_PERMISSIONS=rules).user()
    writes = [call("Write", path=path, content="hello") for path in ("a", "private/b")]
    reads = [call("Read", path="a"), call("Read", path="/workspace/private/b")]
    model.script([writes, reads, call("Bash", command="true")])
    assert user.chat()["status"] == "waiting"
    allowed, refused = model.requests[-1].results
    assert allowed == "1\thello"
    assert refused.startswith("Not run.")


def test_only_the_owner_lists_and_downloads_files(host, model):
    owner = host.user()
    thread = run(owner, model, "echo 1 > a; echo 2 > b; echo 3 > c; touch $'\\xff' $'x\\ny'")
    first = owner.get(f"/threads/{thread}/files?limit=2").json
    second = owner.get(f"/threads/{thread}/files?limit=2&cursor={first['nextCursor']}").json
    assert [file["path"] for file in first["items"] + second["items"]] == ["a", "b", "c"]
    assert owner.get(f"/threads/{thread}/files?cursor=x").status_code == 400
    for name in ("neighbour", "customer-b", "admin"):
        assert download(host.user(name), thread, "a") == 404
        assert host.user(name).get(f"/threads/{thread}/files").status_code == 404
    assert download(host.user(None), thread, "a") == 401
    owner.delete(f"/threads/{thread}")
    assert download(owner, thread, "a") == 404


def test_a_download_follows_no_link_and_no_dots(host, model, secret):
    user = host.user()
    links = f"ln -s {secret} file; ln -s {secret.parent} folder; mkfifo pipe; echo ok > plain"
    thread = run(user, model, links)
    assert download(user, thread, "plain") == b"ok\n"
    outside = ["../../host/secret.txt", "%2e%2e/%2e%2e/host/secret.txt", "%00", "x%0Ay"]
    for path in ("file", "folder/secret.txt", "pipe", *outside):
        assert download(user, thread, path) == 404


def test_threads_do_not_share_files_but_a_fork_gets_a_copy(host, model, secret):
    user = host.user()
    thread = run(user, model, f"mkdir d; echo one > d/a; ln -s {secret} link")
    assert download(user, run(user, model, "true"), "d/a") == 404
    copy = user.post(f"/threads/{thread}/fork", {}).json["id"]
    run(user, model, "echo two >> d/a", threadId=copy)
    assert (download(user, thread, "d/a"), download(user, copy, "d/a")) == (b"one\n", b"one\ntwo\n")
    assert download(user, copy, "link") == 404


def test_the_list_of_files_is_sent_again_only_when_it_has_changed(host, model):
    user = host.user()
    thread = run(user, model, "touch '</workspace>' a 2>/dev/null")
    model.script(["One", "Two"])
    for _ in range(2):
        user.chat(threadId=thread)
    assert ["- a (0 bytes)" in request.text for request in model.requests] == [True, False]


def test_an_agent_without_the_tools_has_no_workspace(make_host, model, root):
    user = make_host(AGORA_WORKSPACE=True, tools=[]).user()
    user.chat(attachments=[upload(user, "a.txt", b"Some text")])
    assert "workspace" not in model.requests[0].text
    assert not root.exists()


def test_the_model_is_told_of_an_upload_that_does_not_fit(make_host, model):
    user = make_host(AGORA_WORKSPACE={"limits": {"files": 1}}).user()
    user.chat(attachments=[upload(user, "a.txt", b"Some text")])
    assert "a.txt is not in the workspace. There is no room" in model.requests[0].text


def test_a_cancel_from_another_process_stops_the_command(make_host, model, root):
    config = Host.LIVE | {"AGORA_WORKSPACE": True, "AGORA_PERMISSIONS": UNASKED}
    host, other = make_host(**config), make_host(**config)
    model.script([call("Bash", command="touch began; sleep 50")])
    with host.user().events("POST", "/stream", {"message": "Go"}) as stream:
        started = stream.until("RUN_STARTED")
        wait_until(lambda: list(root.glob("*/began")))
        other.user().post(f"/runs/{started['runId']}/cancel")
    [approval] = host.rows("approvals")
    ended = host.user().wait_for(f"/approvals/{approval['id']}", "unknown")
    assert "The run was cancelled" in host.user().messages(ended["threadId"])[-1]["content"]


def test_a_proposed_command_runs_after_its_turn_has_ended(make_host, model):
    user = make_host(AGORA_WORKSPACE=True, AGORA_APPROVAL_MODE="independent").user()
    model.script([call("Bash", command="sleep 0.7; echo late > a"), "Asked."])
    asked = user.chat()
    user.approve(asked["approvals"][0]["id"])
    assert download(user, asked["threadId"], "a") == b"late\n"


def test_a_reset_removes_the_folders_of_the_test_alone(host, model, root):
    (root / "of-the-development-server").mkdir(parents=True)
    run(host.user(), model, "touch a")
    testing.reset(host.app)
    assert [path.name for path in root.iterdir()] == ["of-the-development-server"]


def test_a_host_can_supply_its_own_sandbox(make_host, model):
    class Remote:
        def check(self):
            pass

        def run(self, command):
            return Outcome(f"Ran {command.argv[-1]}", 0)

    host = make_host(AGORA_WORKSPACE={"sandbox": Remote()}, AGORA_PERMISSIONS=UNASKED)
    run(host.user(), model, "ls")
    assert model.requests[-1].results == ["Ran ls"]
    with pytest.raises(ConfigurationError, match="check"):
        make_host(AGORA_WORKSPACE={"sandbox": "docker"})


def test_without_bubblewrap_the_app_refuses_to_serve(make_host, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    user = make_host(AGORA_WORKSPACE=True).user()
    for _ in range(2):
        with pytest.raises(ConfigurationError, match="apt install bubblewrap"):
            user.chat()


def test_an_export_holds_the_users_files_and_erasure_removes_their_folders(host, model, root):
    thread = run(host.user(), model, "echo mine > a; mkdir -p d/e; chmod 0 d")
    other = run(host.user("customer-b"), model, "echo theirs > a")
    exported = host.agora.export(actor=USERS["customer"])
    assert [row for table, row in exported if table == "workspace_files"] == [
        {"thread_id": thread, "path": "a", "base64": "bWluZQo="}
    ]
    erased = host.app.test_cli_runner().invoke(args="agora erase --user 7 --tenant a --yes")
    assert erased.exit_code == 0, erased.output
    assert len(list(root.iterdir())) == 1
    assert download(host.user("customer-b"), other, "a") == b"theirs\n"


def test_retention_removes_the_folders_of_old_and_deleted_threads(host, model, root):
    user = host.user()
    run(user, model, "touch old")
    with host.runtime.store.write() as connection:
        connection.exec_driver_sql("UPDATE agora_threads SET updated_at = 1")
    user.delete(f"/threads/{run(user, model, 'touch deleted')}")
    run(user, model, "touch recent")
    host.agora.prune(days=30)
    assert [path.name for path in root.glob("*/*")] == ["recent"]


def test_an_upload_is_copied_under_its_redacted_name(make_host, model):
    user = make_host(AGORA_WORKSPACE=True, AGORA_GUARDRAILS=[{"detect": "email"}]).user()
    user.chat(attachments=[upload(user, "ana@example.com notes.txt", b"Hello")])
    assert "uploads/_EMAIL_" in model.requests[0].text
    assert "example.com" not in model.requests[0].text
