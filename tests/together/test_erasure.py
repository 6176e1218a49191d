"""A user who has been through every feature can be exported, and then leaves no trace."""

import io
import json

from tests.support.model_server import call
from tests.together.test_redaction import CARD, FORM, ag_ui, places_of


def use_everything(host, model, name, word):
    def reply(request):
        if request.results or not request.tools:
            return f"Done, {word}."
        if "billing." in request.system:
            return call("refund", number=7, amount=40)
        return {
            "delegate": [call("ask_billing", task=word), call("start_billing", task=word)],
            "show": call("show_ui", type="Text", props={"text": word}),
            "remember": call("remember", key="word", fact=word),
            "ask": call("ask", **FORM),
        }.get(request.text.split()[-1], word)

    model.script(reply)
    user = host.user(name)
    file = user.post("/attachments", data={"file": (io.BytesIO(word.encode()), f"{word}.txt")}).json
    thread_id = user.chat(f"{word} {CARD} show", attachments=[file], pageContext=word)["threadId"]
    [approval] = user.chat("delegate", threadId=thread_id)["approvals"]
    host.user(name.replace("customer", "finance")).reject(approval["id"], reason=word)
    user.chat("remember", threadId=thread_id)
    [question] = user.chat("ask", threadId=thread_id)["questions"]
    user.post(f"/questions/{question['id']}/answer", {"answers": {"card": word}})
    user.post(f"/threads/{thread_id}/fork")
    ag_ui(user, "run", ("m", f"{word} ask"))
    params = {"name": "refund", "arguments": {"number": word, "amount": 1}}
    user.post("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})


def test_a_user_is_exported_and_erased_and_their_namesake_is_not(make_full, model):
    told = []
    host = make_full(
        approver="finance",
        AGORA_COMPACTION={"max_messages": 6},
        AGORA_GUARDRAILS=[{"detect": "credit_card", "restore": "refund"}],
        AGORA_TELEMETRY={"sinks": [told.append]},
    )
    use_everything(host, model, "customer", "aardvark")
    use_everything(host, model, "customer-b", "zebra")
    actor = host.actors["customer"]
    exported = json.dumps(list(host.agora.export(actor=actor)), default=str)
    assert "aardvark" in exported
    assert "zebra" not in exported
    theirs = places_of(host, "zebra")

    assert host.agora.erase(actor=actor, stop=True).skipped == []
    assert places_of(host, "aardvark") == []
    assert places_of(host, "zebra") == theirs
    assert {"messages", "summaries", "memories", "calls", "approvals"} <= set(theirs)
    assert told
    assert not any(word in str(told) for word in ("aardvark", "zebra", CARD))
