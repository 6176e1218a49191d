"""The form in which a user answers an agent's questions."""

from pydantic import RootModel

from flask_agora.messages import Json
from flask_agora.web.routing import Caller, Routes

routes = Routes()


class Fields(RootModel[dict[str, str | list[str]]]):
    """What the browser sends: a field for each question, and ``<id>.other`` for free text."""


@routes.post("/ui/questions/<id>", body=Fields)
def answer_form(caller: Caller, id: str, body: Fields) -> Json:
    """Answer from the chat page's form."""
    from flask_agora.features import questions

    form = questions.view(questions.find(caller.runtime, caller.actor, id))
    answers = {each["id"]: _answer(each, body.root) for each in form["questions"]}
    return questions.answer(caller.runtime, caller.actor, id, answers)


def _answer(question: Json, fields: Json) -> object:
    given, other = fields.get(question["id"]), fields.get(f"{question['id']}.other")
    if not (question["type"] == "select" and question["multiple"]):
        return other or given
    # With no box ticked the answer is none of them, and not the default.
    ticked = [given] if isinstance(given, str) else given or []
    return [*ticked, other] if other else ticked
