"""Reading and answering a form, as JSON and from the chat page."""

from pydantic import RootModel

from flask_agora.features.questions import forms
from flask_agora.features.questions.forms import Forms
from flask_agora.messages import Json
from flask_agora.routing.bodies import Body
from flask_agora.routing.routes import Caller, Routes
from flask_agora.values.shapes import FormView

routes = Routes()


class Fields(RootModel[dict[str, str | list[str]]]):
    """What the browser sends: a field for each question, and ``<id>.other`` for free text."""


class Answers(Body):
    answers: Json


@routes.get("/questions/<id>")
def question(caller: Caller, id: str) -> FormView:
    """A form, in any state."""
    return forms.view(caller.runtime.parts.get(Forms).find(caller.actor, id))


@routes.post("/questions/<id>/answer", body=Answers)
def answer_question(caller: Caller, id: str, body: Answers) -> FormView:
    """Answer a form. An invalid answer names its field, and leaves the form open."""
    return caller.runtime.parts.get(Forms).answer(caller.actor, id, body.answers)


@routes.post("/questions/<id>/skip")
def skip_question(caller: Caller, id: str) -> FormView:
    """Let the run go on with the form's defaults."""
    return caller.runtime.parts.get(Forms).answer(caller.actor, id, None)


@routes.post("/ui/questions/<id>", body=Fields)
def answer_form(caller: Caller, id: str, body: Fields) -> FormView:
    """Answer from the chat page's form."""
    form = forms.view(caller.runtime.parts.get(Forms).find(caller.actor, id))
    answers = {each["id"]: _answer(each, body.root) for each in form["questions"]}
    return caller.runtime.parts.get(Forms).answer(caller.actor, id, answers)


def _answer(question: Json, fields: Json) -> object:
    given, other = fields.get(question["id"]), fields.get(f"{question['id']}.other")
    if not (question["type"] == "select" and question["multiple"]):
        return other or given
    # With no box ticked the answer is none of them, and not the default.
    ticked = [given] if isinstance(given, str) else given or []
    return [*ticked, other] if other else ticked
