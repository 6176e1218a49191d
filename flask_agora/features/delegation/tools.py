"""The tools with which a model hands work to other agents."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import Field

from flask_agora.features.delegation import awaiting, children
from flask_agora.features.delegation.state import Children, Spawned
from flask_agora.host.agents import Agent
from flask_agora.host.arguments import SignatureArguments, describe
from flask_agora.host.tools import Tool
from flask_agora.loop.stopping import Stopper
from flask_agora.runs.active_call import ActiveCall
from flask_agora.runs.transaction import Transaction
from flask_agora.values.errors import ToolError

Label = Annotated[str, Field(min_length=1, max_length=64)]
Task = Annotated[str, Field(description="All it needs to know: it cannot see this conversation.")]


def ask(agent: str, tx: Transaction, call: ActiveCall, task: Task) -> None:
    """Give the agent {name} a task, and wait for its answer."""
    child = children.start(tx, call, agent, task)
    awaiting.begin(tx, call.record, {awaiting.SOLE: [child.id]})


def start(agent: str, tx: Transaction, call: ActiveCall, task: Task) -> str:
    """Start the agent {name} on a task, in the background."""
    children.start(tx, call, agent, task, detached=True)
    return "Started. Its answer will be posted to this conversation when it is done."


def spawn_agent(tx: Transaction, call: ActiveCall, label: Label, agent: str, task: Task) -> str:
    """Start an agent under a label of your choice, and go on without waiting.

    Use wait_for_agents before you answer: work that is unfinished when your turn ends is stopped.
    """
    if agent not in call.run.agent.orchestrates:
        raise ToolError(f"The agents are: {', '.join(call.run.agent.orchestrates)}.")
    spawned = _spawned(tx, call)
    if label in spawned:
        raise ToolError(f"The label {label!r} is in use. Send to that agent, or close it.")
    if len(spawned) >= (most := tx.settings.limits.children):
        raise ToolError(f"At most {most} agents may be open. Close one first.")
    child = children.start(tx, call, agent, task)
    spawned[label] = {"agent": agent, "thread": child.thread_id, "runs": [child.id]}
    return "Started."


def send_to_agent(tx: Transaction, call: ActiveCall, label: Label, message: str) -> str:
    """Send a spawned agent another message. It remembers earlier ones, and takes them in order."""
    entry = _entry(tx, call, label)
    if entry["agent"] not in call.run.agent.orchestrates:
        raise ToolError("That agent is no longer available.")
    child = children.start(tx, call, entry["agent"], message, thread_id=entry["thread"])
    this_turn = [id for id in entry["runs"] if tx.run(id).parent_id == call.run.id]
    entry["runs"] = [*this_turn, child.id]
    return "Sent."


def wait_for_agents(
    tx: Transaction,
    call: ActiveCall,
    labels: Annotated[list[Label], Field(min_length=1)],
    until: Literal["all", "any"] = "all",
    seconds: Annotated[float, Field(gt=0, le=30 * 24 * 3600)] | None = None,
) -> None:
    """Wait until spawned agents have answered all that they were sent, and get their answers.

    Args:
        seconds: Stop waiting after about this long.
    """
    groups = {label: _entry(tx, call, label)["runs"] for label in labels}
    awaiting.begin(tx, call.record, groups, for_any=until == "any", seconds=seconds)


def close_agent(stopper: Stopper, tx: Transaction, call: ActiveCall, label: Label) -> str:
    """Stop a spawned agent for good, and free its label."""
    for id in reversed(_entry(tx, call, label)["runs"]):
        stopper.request_cancel(tx, tx.run(id))
    del _spawned(tx, call)[label]
    return "Closed."


def _spawned(tx: Transaction, call: ActiveCall) -> dict[str, Spawned]:
    state = Children(tx.thread(call.run.thread_id))
    spawned = state.spawned = dict(state.spawned)
    return spawned


def _entry(tx: Transaction, call: ActiveCall, label: str) -> Spawned:
    spawned = _spawned(tx, call)
    if label not in spawned:
        raise ToolError(f"No agent has that label. The labels: {', '.join(spawned) or 'none'}.")
    return spawned[label]


ORCHESTRATION: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (spawn_agent, send_to_agent, wait_for_agents, close_agent)
}


def tools_of(agent: Agent, agents: Mapping[str, Agent], stopper: Stopper) -> Iterator[Tool]:
    for function, names in ((ask, agent.delegates_to), (start, agent.detaches_to)):
        for target in (agents[name] for name in names):
            yield _tool(
                f"{function.__name__}_{target.name}",
                partial(function, target.name),
                f"{describe(function).format(name=target.name)} {target.description}",
                given_arguments=SignatureArguments(function, function.__name__, skip=3),
                roles=tuple(target.roles) or None,
            )
    if agent.orchestrates:
        catalog = "".join(f"\n- {name}: {agents[name].description}" for name in agent.orchestrates)
        for name, each in ORCHESTRATION.items():
            more = f"\n\nThe agents:{catalog}" if each is spawn_agent else ""
            bound = partial(each, stopper) if each is close_agent else each
            yield _tool(name, bound, describe(each) + more)


def _tool(name: str, function: Callable[..., Any], description: str, **options: Any) -> Tool:
    return Tool(
        name=name,
        function=function,
        description=description.strip(),
        kind="internal",
        implied=True,
        # A child of a signed-out visitor gets only what the visitor may use.
        anonymous=True,
        **options,
    )
