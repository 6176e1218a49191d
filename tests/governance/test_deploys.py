"""Two versions of the host app on one database."""

import enum
import uuid
from decimal import Decimal

import pytest
from pydantic import Field

from flask_agora.testing import call


class Reason(enum.Enum):
    DAMAGED = "damaged"


def settle(desk):
    assert desk.host.runtime.tasks.all.wait(30)


def test_an_approval_runs_after_a_deploy_that_adds_optional_parameters(make_desk, mode):
    old, new, ran = make_desk(), make_desk(), []

    @old.agora.action(name="refund", mode=mode)
    def before(amount: Decimal, key: uuid.UUID = Field(default_factory=uuid.uuid4)):  # noqa: B008
        raise AssertionError

    @new.agora.action(name="refund", mode=mode)
    def after(
        amount: Decimal,
        reason: Reason = Reason.DAMAGED,
        key: uuid.UUID = Field(default_factory=uuid.uuid4),  # noqa: B008
    ):
        ran.append((amount, reason, str(key)))

    [approval] = old.send(call("refund", amount=40))["approvals"]
    assert "approvals" not in check(new)
    assert new.start().user().approve(approval["id"]).json["status"] == "succeeded"
    assert ran == [(40, Reason.DAMAGED, approval["arguments"]["key"])]


def check(desk):
    return desk.host.app.test_cli_runner().invoke(args=["agora", "check"]).output


@pytest.fixture(params=["lacks the tool", "has other types"])
def old(request, make_desk):
    desk = make_desk(AGORA_EAGER=False)
    if request.param == "has other types":

        @desk.agora.action
        def refund(number: int, amount: int):
            raise AssertionError

    return desk.start()


def test_an_action_waits_for_a_process_that_can_run_it(make_desk, old, mode, later):
    new = make_desk()
    ran = new.host.add_refund(mode=mode)
    approval = new.refund()
    assert approval["id"] in check(old)
    old.user().approve(approval["id"])
    settle(old)
    assert old.look(approval)["status"] == "approved"
    later(31)
    new.host.sweep()
    assert (new.look(approval)["status"], ran) == ("succeeded", [(7, 40)])


def test_an_action_that_no_process_can_run_fails_in_the_end(make_desk, old, mode, later):
    new = make_desk()
    ran = new.host.add_refund(mode=mode)
    approval = new.refund()
    old.user().approve(approval["id"])
    settle(old)
    later(901)
    old.host.sweep()
    settle(old)
    assert (old.look(approval)["status"], ran) == ("failed", [])
