import json

import pytest

from flask_agora import Actor, Persona, current_actor
from tests.support.agui import check_stream, shown
from tests.support.host import Host
from tests.support.model_server import Hold, answer, call, http_error
from tests.support.processes import wait_until

REFUND = call("refund", number=7, amount=40)


def by_agent(**scripts):
    """Each agent's instructions are its name, and it has a script of its own."""
    lines = {name: iter(script) for name, script in scripts.items()}
    return lambda request: next(lines[request.system])


@pytest.fixture
def make_triage(make_host):
    def make(**options):
        host = make_host(
            instructions="triage", tools=[], **{"delegates_to": ["billing"], **options}
        )
        host.agora.agent("billing", instructions="billing", description="Handles money.")
        return host

    return make


def kinds(events):
    return [event["type"] for event in events if event["type"].startswith(("SUBAGENT", "RUN"))]


def test_a_child_answers_its_parent_and_speaks_in_its_stream(make_triage, model):
    host = make_triage()
    model.script(by_agent(triage=[call("ask_billing", task="Sum"), "It is 3."], billing=["3"]))
    events = host.user().stream()
    assert kinds(events) == ["RUN_STARTED", "SUBAGENT_STARTED", "SUBAGENT_FINISHED", "RUN_FINISHED"]
    assert [e["delta"] for e in events if "subagentRunId" in e and "delta" in e] == ["3"]
    assert shown(events) == ["It is 3."]
    assert model.requests[1].text == "Sum"
    assert model.requests[2].results == ["3"]
    assert len(host.user().get("/threads").json["items"]) == 1


def test_a_parent_waits_while_its_child_waits_and_both_go_on_elsewhere(make_triage, model):
    first, second = make_triage(), make_triage()
    first.add_refund()
    ran = second.add_refund()
    model.script(
        by_agent(triage=[call("ask_billing", task="Refund"), "All done."], billing=[REFUND, "Paid"])
    )
    events = first.user().stream()
    assert events[-2]["outcome"] == {"type": "suspended"}
    user, run = second.user(), f"/runs/{events[0]['runId']}"
    waiting = user.get(run).json
    [approval] = waiting["approvals"]
    assert (waiting["status"], approval["threadId"]) == ("waiting", waiting["threadId"])
    assert approval["details"]["chain"] == ["default", "billing"]
    assert [i["id"] for i in events[-1]["outcome"]["interrupts"]] == [approval["id"]]

    user.approve(approval["id"])
    with user.events("GET", f"{run}/stream") as stream:
        resumed = check_stream(list(stream))
    assert kinds(resumed)[1:3] == ["SUBAGENT_STARTED", "SUBAGENT_FINISHED"]
    assert (user.get(run).json["text"], len(ran)) == ("All done.", 1)


def test_five_children_run_side_by_side_while_the_parent_holds_nothing(make_triage, model):
    host, hold = make_triage(**Host.LIVE), Hold()
    asks = [call("ask_billing", task=f"Task {n}") for n in range(5)]
    triage = iter([asks, "Done."])
    model.script(lambda r: next(triage) if r.system == "triage" else answer(r.text, hold=hold))
    with host.user().events("POST", "/stream", {"message": "Go"}) as stream:
        parent = stream.until("RUN_STARTED")["runId"]
        hold.wait(5)
        wait_until(
            lambda: next(r for r in host.rows("runs") if r["id"] == parent)["holder"] is None
        )
        hold.release()
        list(stream)
    assert kinds(check_stream(stream.seen)).count("SUBAGENT_FINISHED") == 5
    assert model.requests[-1].results == [f"Task {n}" for n in range(5)]


@pytest.mark.parametrize("elsewhere", [False, True])
def test_cancel_reaches_awaited_children(make_triage, model, elsewhere):
    host, hold = make_triage(**Host.LIVE), Hold()
    other = make_triage(**Host.LIVE) if elsewhere else host
    slow = answer("a b c", hold=hold, after=1)
    model.script(by_agent(triage=[call("ask_billing", task="Go"), "Again."], billing=[slow]))
    with host.user().events("POST", "/stream", {"message": "Go"}) as stream:
        started = stream.until("RUN_STARTED")
        stream.until(lambda event: "subagentRunId" in event and "delta" in event)
        other.user().post(f"/runs/{started['runId']}/cancel")
        list(stream)
    assert check_stream(stream.seen)[-1]["outcome"] == {"type": "cancelled"}
    wait_until(lambda: {run["status"] for run in host.rows("runs")} == {"cancelled"})
    hold.release()
    assert host.user().chat(threadId=started["threadId"])["text"] == "Again."


def test_a_new_message_supersedes_the_card_of_a_child(make_triage, model):
    host = make_triage()
    ran = host.add_refund()
    model.script(by_agent(triage=[call("ask_billing", task="Go"), "Fine."], billing=[REFUND]))
    first = host.user().chat()
    assert host.user().chat("Never mind", threadId=first["threadId"])["text"] == "Fine."
    id = first["approvals"][0]["id"]
    assert host.user().get(f"/approvals/{id}").json["status"] == "superseded"
    assert (host.user().approve(id).status_code, ran) == (409, [])


def test_a_failed_child_is_an_error_that_the_parent_reads(make_triage, model):
    host = make_triage()
    model.script(
        by_agent(triage=[call("ask_billing", task="Go"), "Oh."], billing=[http_error(400)])
    )
    assert "SUBAGENT_ERROR" in kinds(host.user().stream())
    assert "billing failed" in model.requests[-1].results[0]


def test_a_detached_child_posts_its_answer_once_after_the_parent_has_ended(make_triage, model):
    host, hold = make_triage(detaches_to=["billing"], **Host.LIVE), Hold()
    report = answer("The report.", hold=hold)
    model.script(by_agent(triage=[call("start_billing", task="Go"), "Started."], billing=[report]))
    result = host.user().chat()
    with host.user().events("GET", f"/threads/{result['threadId']}/stream") as stream:
        hold.release()
        stream.until("TEXT_MESSAGE_END")
    host.sweep()
    texts = [message["content"] for message in host.user().messages(result["threadId"])]
    assert (shown(stream.seen), texts[-2:]) == (["The report."], ["Started.", "The report."])


def test_a_child_has_the_requesters_rights_and_budget(make_triage, model):
    host, seen = make_triage(), []
    host.agora.tool(name="books", roles=["finance"])(lambda: seen.append("books"))
    host.agora.tool(name="whoami")(lambda: seen.append(current_actor.name))
    billing = [[call("books"), call("whoami")], "Ok"]
    model.script(by_agent(triage=[call("ask_billing", task="Go"), "Ok"], billing=billing))
    host.user().chat()
    assert seen == ["Customer"]
    assert [(row["tenant"], row["owner"]) for row in host.rows("ledger")] == [("a", "7")] * 4


def test_cycles_depth_and_fan_out_are_refused_with_a_reason(make_host, model):
    limits = {"delegation_depth": 1, "children": 2}
    host = make_host(instructions="a", delegates_to=["b"], AGORA_LIMITS=limits)
    host.agora.agent("b", instructions="b", delegates_to=["c", "default"])
    host.agora.agent("c", instructions="c")
    onward = [call("ask_default", task="Go"), call("ask_c", task="Go")]
    first = [call("ask_b", task="Go")] * 3
    model.script(lambda r: "Ok" if r.results else first if r.system == "a" else onward)
    assert host.user().chat()["status"] == "completed"
    cycle, depth = next(r.results for r in model.requests if r.system == "b" and r.results)
    assert "cycle: default → b → default" in cycle
    assert "at most 1 levels" in depth
    assert "at most 2 tasks" in model.requests[-1].results[2]


def test_spawned_agents_take_messages_in_order_and_remember_them(make_triage, model):
    host = make_triage(orchestrates=["billing"])
    triage = [
        [
            call("spawn_agent", label="x", agent="billing", task="One"),
            call("send_to_agent", label="x", message="Two"),
            call("wait_for_agents", labels=["x"]),
        ],
        [call("close_agent", label="x"), call("send_to_agent", label="x", message="Three")],
        "Done.",
    ]
    model.script(by_agent(triage=triage, billing=["1", "2"]))
    host.user().stream()
    assert [b["text"] for b in model.requests[2].blocks("text")] == ["One", "1", "Two"]
    assert [each["answer"] for each in json.loads(model.requests[3].results[2])["x"]] == ["1", "2"]
    assert "No agent has that label" in model.requests[4].results[1]


@pytest.mark.parametrize("how", [{"until": "any"}, {"seconds": 0.01}])
def test_a_wait_can_end_early_and_the_turns_end_stops_the_rest(make_triage, model, how):
    host, hold = make_triage(orchestrates=["billing"], **Host.LIVE), Hold()
    spawns = [call("spawn_agent", label=x, agent="billing", task=x) for x in ("slow", "quick")]
    triage = iter([spawns, call("wait_for_agents", labels=["slow", "quick"], **how), "Done."])
    replies = {"slow": answer("Late", hold=hold), "quick": "Soon"}
    model.script(lambda r: next(triage) if r.system == "triage" else replies[r.text])
    assert host.user().chat()["text"] == "Done."
    waited = next(r for r in reversed(model.requests) if r.system == "triage").results[0]
    assert json.loads(waited)["slow"][0]["status"] == "running"
    assert "cancelled" in [run["status"] for run in host.rows("runs")]
    hold.release()


def test_a_personas_tools_are_enforced_when_a_call_is_made(make_host, model):
    brief = Persona("brief", instructions="Be brief.", tools=["find"])
    host = make_host(personas=[Persona("full"), brief], default_persona="full")
    ran = host.add_refund()
    host.agora.tool(name="find")(lambda: "ok")
    model.script([REFUND, "No.", "Still brief."])
    result = host.user().chat(persona="brief")
    assert (model.requests[0].system, model.requests[0].tools) == ("Be brief.", ["find"])
    assert (result["approvals"], ran) == ([], [])
    host.user().chat(threadId=result["threadId"])
    assert model.requests[2].system == "Be brief."
    assert host.user().chat(persona="other", expect=400)["code"] == "persona_not_found"


def test_roles_and_the_resolver_decide_which_agent_answers(make_host, model):
    host = make_host(instructions=lambda actor: f"Help {actor.name}.", delegates_to=["books"])
    host.agora.agent("books", instructions="books", roles=["finance"])
    assert host.user().chat(agent="books", expect=400)["code"] == "agent_not_found"
    assert [agent["name"] for agent in host.user().get("/agents").json["items"]] == ["default"]
    host.user().chat()
    assert (model.requests[0].system, model.requests[0].tools) == ("Help Customer.", [])

    host.agora.agent_resolver(lambda actor, name: "books" if "finance" in actor.roles else None)
    host.agora.ask("Hi", actor=Actor(20, roles=["finance"], tenant="a"))
    assert model.requests[1].system == "books"
