import pytest

from flask_agora.providers.anthropic_prompt import Prompt
from flask_agora.store import transcripts
from flask_agora.store.transcripts import Transcripts


@pytest.mark.parametrize("room", [0, transcripts.MAX_BYTES])
def test_the_model_sees_the_stored_thread_whichever_runtime_changed_it(
    make_host, model, monkeypatch, room
):
    monkeypatch.setattr(transcripts, "MIN_MESSAGES", 1)
    monkeypatch.setattr(transcripts, "MAX_BYTES", room)
    here, there = make_host(), make_host()
    model.script(lambda request: f"Answer {len(model.requests)}")
    thread = here.user().chat("Start")["threadId"]
    for number, (host, again) in enumerate([(here, 0), (here, 0), (there, 1), (here, 1)] * 2):
        host.user().chat(f"Question {number}", threadId=thread, regenerate=bool(again))
        stored = [message["content"] for message in host.user().messages(thread)]
        assert [block["text"] for block in model.requests[-1].blocks("text")] == stored[:-1]
    assert bool(here.runtime.parts.get(Transcripts)._kept) == bool(room)


def test_a_turn_translates_only_the_newest_messages_of_a_long_thread(make_host, monkeypatch):
    user = make_host(AGORA_TIMESTAMPS=True).user()
    thread = None
    for number in range(transcripts.MIN_MESSAGES):
        thread = user.chat(f"Question {number}", threadId=thread)["threadId"]
    translated, add = [], Prompt.add
    monkeypatch.setattr(Prompt, "add", lambda to, message: translated.append(add(to, message)))
    user.chat("One more", threadId=thread)
    assert len(translated) == 3
