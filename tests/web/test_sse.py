from flask_agora.routing import sse


def test_each_event_is_one_frame_whatever_its_text():
    events = [{"delta": "a\n\nb"}, {"delta": "é"}]
    assert sse.frames(events).decode() == 'data: {"delta":"a\\n\\nb"}\n\ndata: {"delta":"é"}\n\n'


def test_an_id_comes_before_its_event():
    assert sse.frames_with_ids([("1-0", {"n": 1})]) == b'id: 1-0\ndata: {"n":1}\n\n'


def test_an_empty_batch_is_a_heartbeat():
    assert sse.frames([]) == sse.frames_with_ids([]) == b": heartbeat\n\n"
