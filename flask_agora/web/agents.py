"""The agents that an actor can talk to, and the questions that they ask."""

from flask_agora.agents import Agent
from flask_agora.errors import Refusal
from flask_agora.features import questions
from flask_agora.messages import Json
from flask_agora.runs.sending import choose_agent
from flask_agora.web.bodies import Body
from flask_agora.web.routing import Caller, Routes

routes = Routes()


class Answers(Body):
    answers: Json


def available_agents(caller: Caller) -> list[Json]:
    default = _resolved(caller, None)
    agents = caller.runtime.declarations.agents.values()
    return [
        {
            "name": agent.name,
            "description": agent.description,
            "isDefault": agent is default,
            "defaultPersona": agent.default_persona,
            "personas": [
                {"id": each.id, "label": each.label, "description": each.description}
                for each in agent.personas
            ],
        }
        for agent in agents
        if agent is default or _resolved(caller, agent.name) is agent
    ]


def _resolved(caller: Caller, name: str | None) -> Agent | None:
    try:
        return choose_agent(caller.runtime, caller.actor, name)
    except Refusal:
        return None


@routes.get("/agents")
def agents(caller: Caller) -> Json:
    """The agents that the actor may name in a send, with their personas."""
    return {"items": available_agents(caller), "nextCursor": None}


@routes.get("/questions/<id>")
def question(caller: Caller, id: str) -> Json:
    """A form, in any state."""
    return questions.view(questions.find(caller.runtime, caller.actor, id))


@routes.post("/questions/<id>/answer", body=Answers)
def answer_question(caller: Caller, id: str, body: Answers) -> Json:
    """Answer a form. An invalid answer names its field, and leaves the form open."""
    return questions.answer(caller.runtime, caller.actor, id, body.answers)


@routes.post("/questions/<id>/skip")
def skip_question(caller: Caller, id: str) -> Json:
    """Let the run go on with the form's defaults."""
    return questions.answer(caller.runtime, caller.actor, id, None)
