import time

import pytest
from flask import Flask

from flask_agora import Agora
from tests.faults.deployment import Deployment, obey
from tests.support.model_server import call
from tests.support.services import free_port


def flask(host, *arguments):
    return host.app.test_cli_runner().invoke(args=["agora", *arguments])


def test_every_command_loads_and_has_help(host):
    listed = flask(host, "--help").output.partition("Commands:\n")[2].splitlines()
    names = [line.split()[0] for line in listed]
    assert {"chat", "check", "db", "sweep", "worker"} <= set(names)
    assert [flask(host, name, "--help").exit_code for name in names] == [0] * len(names)


def test_without_auto_migration_the_app_serves_once_db_upgrade_has_run(make_host, database_url):
    host = make_host(AGORA_DATABASE_URL=database_url, AGORA_AUTO_MIGRATE=False)
    refused = flask(host, "sweep")
    assert (refused.exit_code, "flask agora db upgrade" in refused.stderr) == (1, True)
    assert "are now at version" in flask(host, "db", "upgrade").output
    assert "were already at version" in flask(host, "db", "upgrade").output
    assert host.user().chat()["status"] == "completed"


def test_a_database_that_is_down_is_one_line_and_no_traceback(make_host):
    host = make_host(AGORA_DATABASE_URL=f"postgresql+psycopg://127.0.0.1:{free_port()}/shop")
    [line] = flask(host, "db", "upgrade").stderr.splitlines()
    assert line.startswith("Error: The database is unavailable: connection failed")


def test_sweep_expires_an_approval_and_stays_until_its_run_has_ended(host, model, monkeypatch):
    host.add_refund(ttl=60)
    model.script([call("refund", number=7, amount=40), "It expired."])
    run_id = host.user().chat()["runId"]
    assert flask(host, "sweep").output == "Nothing was due.\n"
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 61)
    assert flask(host, "sweep").output == "Approvals expired: 1\n"
    assert host.user().get(f"/runs/{run_id}").json["text"] == "It expired."


def test_worker_says_why_it_has_nothing_to_do_without_redis(host):
    result = flask(host, "worker")
    assert (result.exit_code, "AGORA_REDIS_URL is not set" in result.stderr) == (1, True)


def test_a_burst_fails_when_redis_is_down(make_host):
    host = make_host(AGORA_REDIS_URL=f"redis://127.0.0.1:{free_port()}")
    result = flask(host, "worker", "--burst")
    assert (result.exit_code, "Redis is unavailable" in result.stderr) == (1, True)


def test_a_burst_takes_the_waiting_jobs_from_the_configured_queue(
    model, tmp_path, postgresql_url, redis_url
):
    model.script(obey)
    config = {"AGORA_QUEUE": "agents", "AGORA_LEASE_SECONDS": 30}
    with Deployment(tmp_path, model, postgresql_url, redis_url, **config) as shop:
        web = shop.web(worker_class="gthread")
        ids = [shop.user(web).ask_for(f"propose {order}") for order in (1, 2)]
        for id in ids:
            shop.user(web, "finance").approve(id)
        assert shop.flask("agora", "worker", "--burst").returncode == 0
        assert shop.query("SELECT id FROM payments") == [(id,) for id in ids]


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("postgres://shop:hunter2@127.0.0.1/shop", "Start it with postgresql+psycopg://"),
        ("mysql+mysqldb://shop:hunter2@127.0.0.1/shop", "flask-agora[mysql]"),
        ("postgresql+psycopg://shop:hunter2/shop", "not a database URL"),
    ],
    ids=["old scheme", "no driver", "no host"],
)
def test_a_url_that_cannot_be_used_is_one_line_without_its_password(tmp_path, url, words):
    app = Flask("shop", instance_path=str(tmp_path))
    app.config["AGORA_DATABASE_URL"] = url
    Agora(app)
    [line] = app.test_cli_runner().invoke(args="agora db upgrade").stderr.splitlines()
    assert (words in line, "hunter2" in line) == (True, False)
