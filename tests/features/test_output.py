from decimal import Decimal

import pytest
from pydantic import BaseModel

from tests.support.host import USERS
from tests.support.model_server import call


class Verdict(BaseModel):
    refund: Decimal
    reason: str = ""


def ask(host, output=Verdict):
    return host.agora.ask("Judge", actor=USERS["customer"], output=output)


@pytest.mark.parametrize(
    "script",
    [
        [call("final_answer", refund="4.50")],
        ['{"refund": "4.50"}'],
        ['```json\n{"refund": 4.5}\n```'],
        [call("final_answer", refund="lots"), call("final_answer", refund="4.50")],
        ["I would refund 4.50.", call("final_answer", refund="4.50")],
    ],
)
def test_ask_returns_a_validated_object(host, model, script):
    model.script(script)
    result = ask(host)
    assert (result.status, result.output) == ("completed", Verdict(refund=Decimal("4.5")))
    assert len(model.requests) == len(script)


def test_a_type_that_is_not_an_object_works_too(host, model):
    model.script([call("final_answer", value=[{"refund": 1}])])
    assert ask(host, list[Verdict]).output == [Verdict(refund=Decimal(1))]


def test_a_model_that_never_gives_the_type_fails_the_run(make_host, model):
    result = ask(make_host(AGORA_MAX_STEPS=3))
    assert (result.status, result.code, result.output) == ("failed", "invalid_output", None)
    assert len(model.requests) == 3
