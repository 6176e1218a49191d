import re

import pytest

from flask_agora import ConfigurationError

SENT = "2026-10-23T14:17:45Z"


@pytest.mark.parametrize(
    ("settings", "label"),
    [
        (True, "[sent 2026-10-23T14:17+00:00]\n"),
        ({"time_zone": "America/Sao_Paulo"}, "[sent 2026-10-23T11:17-03:00]\n"),
        (
            {"time_zone": lambda actor: {"a": "Asia/Tokyo"}[actor.tenant], "format": "%H:%M"},
            "23:17\n",
        ),
        ({"time_zone": lambda actor: "Mars/Olympus"}, "[sent 2026-10-23T14:17+00:00]\n"),
        ({"format": lambda moment: f"({moment.year})"}, "(2026)\n"),
        ({"format": lambda moment: ""}, ""),
        (False, ""),
    ],
)
def test_only_the_model_sees_the_label(make_host, model, settings, label):
    user = make_host(AGORA_TIMESTAMPS=settings).user()
    thread_id = user.chat("Hi", sentAt=SENT)["threadId"]
    assert model.requests[0].text == f"{label}Hi"
    assert user.messages(thread_id)[0]["content"] == "Hi"


def test_older_messages_and_impossible_times_get_the_time_they_were_stored(make_host, model):
    thread_id = make_host().user().chat()["threadId"]
    user = make_host(AGORA_TIMESTAMPS=True).user()
    user.chat(threadId=thread_id, sentAt="0001-01-01T00:00:00+10:00")
    texts = [block["text"] for block in model.requests[-1].blocks("text")]
    assert [bool(re.match(r"\[sent 20", text)) for text in texts] == [
        True,
        False,
        False,
        True,
        False,
    ]


def test_an_unknown_time_zone_stops_start_up(make_host):
    with pytest.raises(ConfigurationError, match=r"time_zone.*Mars"):
        make_host(AGORA_TIMESTAMPS={"time_zone": "Mars/Olympus"})
