"""The script of the model, which does what the last message says."""

import json

from tests.support.model_server import answer, call, thinking
from tests.upgrade.shop import SUMMARIZER
from tests.upgrade.users import CALL, LONG_ANSWER, STALL


def obey(request, hold=None):
    """With a `hold`, the answer to `STALL` stops half way."""
    if SUMMARIZER in request.system:
        return "The customer counted."
    if request.results and "final_answer" in request.tools:
        return call("final_answer", cancelled=True)
    if request.results:
        return "Results: " + " | ".join(request.results)
    if CALL in request.text:
        calls, _ = json.JSONDecoder().raw_decode(request.text, request.text.index(CALL) + len(CALL))
        return [thinking("A tool is needed."), *(call(name, **calls[name]) for name in calls)]
    if STALL in request.text:
        return answer(LONG_ANSWER, hold=hold, after=80)
    return [thinking("No tool is needed."), "Noted."]
