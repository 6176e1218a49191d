"""A run can have its own provider and executor, and call a tool that its model is not shown."""

from flask_agora import NOBODY
from flask_agora.runs.active import Overrides
from flask_agora.runs.outcomes import CallOutcome
from flask_agora.runs.submission import Submission
from flask_agora.testing import ScriptedModel, call, use_model
from tests.support.host import USERS

REFUND = call("refund", number=7, amount=40)


def send(host, overrides):
    with host.app.app_context():
        sender = host.runtime.sender
        return sender.outcome(
            sender.send(Submission(actor=USERS["customer"], text="Hi", overrides=overrides))
        )


def test_a_runs_own_executor_takes_the_place_of_every_tool_for_that_run_alone(host):
    ran, own = host.add_refund(approver=NOBODY), ScriptedModel([REFUND, "Mine."])
    result = send(
        host, Overrides(own, lambda call: CallOutcome("succeeded", f"As before: {call.tool}"))
    )
    assert (result["text"], result["approvals"], ran) == ("Mine.", [], [])
    assert own.requests[-1].messages[-1].parts[0]["text"] == "As before: refund"
    assert host.user().chat()["text"] == "Hello."


def test_a_run_keeps_its_provider_through_a_wait_but_no_other_process_goes_on_with_it(make_host):
    here, there = make_host(), make_host()
    ended = []
    for host in (here, there):
        host.add_refund()
        waiting = send(here, Overrides(ScriptedModel([REFUND, "Mine."])))
        host.user().approve(waiting["approvals"][0]["id"])
        result = host.user().get(f"/runs/{waiting['runId']}").json
        ended.append((result["text"], result.get("code")))
    assert ended == [("Mine.", None), ("", "recovery_failed")]


def test_a_permitted_tool_can_be_called_though_the_model_is_not_shown_it(host):
    ran, model = host.add_refund(approver=NOBODY), ScriptedModel([REFUND, "Done."])
    host.runtime.declarations.tools["refund"].listed = False
    use_model(host.app, model)
    host.user().chat()
    assert (list(model.requests[0].tools), ran) == ([], [(7, 40)])
