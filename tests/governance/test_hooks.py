import pytest
from flask import abort, request

from flask_agora import ConfigurationError, ToolError, current_actor, signals
from flask_agora.testing import call


@pytest.fixture
def finds(desk):
    found = []

    @desk.agora.tool
    def find(number: int) -> str:
        found.append(number)
        return f"Order {number}"

    return found


class Recorder:
    def __init__(self, seen, label="", priority=0):
        self.priority = priority
        for name in ("start", "stop", "request", "run_start", "before_tool", "after_tool"):
            setattr(self, name, lambda *_, name=name: seen.append(name + label))
        self.persisted = lambda run, message: seen.append(f"persisted {message.role}{label}")
        self.run_end = lambda run: seen.append(f"run_end {run.status}{label}")


def test_a_plugins_hooks_follow_the_turn(desk, finds):
    seen = []
    desk.agora.plugin(Recorder(seen))
    desk.send(call("find", number=1))
    desk.host.close()
    assert [name for name in seen if name != "persisted user"] == [
        *("start", "request", "run_start", "persisted assistant", "before_tool", "after_tool"),
        *("persisted tool", "persisted assistant", "run_end completed", "stop"),
    ]


def test_higher_priorities_start_first_and_stop_last(desk):
    seen = []
    for label, priority in [("-a", 0), ("-b", 5), ("-c", 0)]:
        desk.agora.plugin(Recorder(seen, label, priority))
    desk.start().host.close()
    assert seen == ["start-b", "start-a", "start-c", "stop-c", "stop-a", "stop-b"]


def test_a_request_hook_answers_in_the_place_of_every_route(desk):
    desk.start()
    desk.agora.hook("request")(lambda actor: ({"closed": request.path}, 418))
    rules = [r for r in desk.host.app.url_map.iter_rules() if r.rule.startswith("/agent")]
    for rule in rules:
        if "static" not in rule.endpoint and "asset" not in rule.endpoint:
            path = rule.build(dict.fromkeys(rule.arguments, "1"))[1].removeprefix("/agent")
            for method in rule.methods - {"HEAD", "OPTIONS"}:
                assert desk.user("root").open(method, path).status_code == 418, rule


def test_before_tool_hooks_chain_and_their_changes_are_validated(desk, finds):
    @desk.agora.hook("before_tool")
    def second(call):
        call.arguments["number"] = call.arguments["number"] * 10 or "none"

    @desk.agora.hook("before_tool", priority=1)
    def first(call):
        call.arguments["number"] += int(current_actor.id)

    desk.send([call("find", number=1), call("find", number=-7)])
    assert finds == [80]
    assert "Invalid arguments" in desk.told[1]


@pytest.mark.parametrize(
    ("refuse", "told"),
    [
        (lambda: abort(403), "Forbidden"),
        (lambda: {}["a secret"], "A check on this call failed"),
    ],
)
def test_a_before_tool_hook_that_raises_refuses(desk, finds, refuse, told):
    desk.agora.hook("before_tool")(lambda call: refuse())
    desk.send(call("find", number=1))
    assert (finds, desk.told[0].startswith(told)) == ([], True)


def test_a_hook_can_make_a_read_wait_every_time(desk, finds):
    desk.agora.hook("before_tool")(lambda call: call.ask())
    [card] = desk.send(call("find", number=1))["approvals"]
    assert finds == []
    desk.user().approve(card["id"], remember=True)
    assert desk.send(call("find", number=2), after=card)["status"] == "waiting"
    assert finds == [1]


@pytest.mark.parametrize(("own", "needed"), [("requester", "admin"), ("finance", "finance")])
def test_a_hook_can_add_a_role_but_not_take_one_away(desk, own, needed):
    desk.host.add_refund(approver=own)
    desk.agora.hook("before_tool")(lambda call: call.ask("admin"))
    assert desk.refund()["approver"] == needed


def test_after_tool_replaces_a_result_and_one_that_fails_withholds_it(desk, finds):
    @desk.agora.hook("after_tool")
    def shout(call, text):
        if call.values["number"] == 2:
            raise ToolError("Not for you")
        return {1: text.upper()}[call.values["number"]]

    desk.send([call("find", number=number) for number in (1, 2, 3)])
    assert desk.told[0] == "ORDER 1"
    assert all("withheld" in text and "Order" not in text for text in desk.told[1:])


def test_a_guard_that_fails_stops_the_run_before_the_model_and_shows_no_exception(desk):
    desk.agora.hook("run_start")(lambda run: {}["a secret"])
    assert "secret" not in str(desk.send(expect=502))
    assert not hasattr(desk, "request")


def test_observers_that_fail_are_reported_and_change_nothing(desk, finds):
    reported, signalled = set(), []
    desk.agora.hook_error_handler(lambda name, error: reported.add(name))
    for name in ("persisted", "run_end"):
        desk.agora.hook(name)(lambda *_: 1 / 0)

    def receiver(app, **payload):
        signalled.extend(payload)
        raise RuntimeError

    for signal in (signals.run_started, signals.call_ended, signals.run_ended):
        signal.connect(receiver, desk.host.app)
    assert desk.send(call("find", number=1))["text"] == "Done."
    assert (reported, signalled) == ({"persisted", "run_end"}, ["run", "call", "run"])


def test_a_misspelt_hook_or_an_empty_plugin_is_an_error(desk):
    with pytest.raises(ConfigurationError, match="before_tool"):
        desk.agora.hook("before_tools")(print)
    with pytest.raises(ConfigurationError, match="not a plugin"):
        desk.agora.plugin(object())
