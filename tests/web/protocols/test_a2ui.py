"""Every message that we send goes through the official processor, with strict validation."""

import json

import pytest

from tests.features.genui.trees import EVERYTHING
from tests.support.model_server import Hold, answer, call, http_error
from tests.support.peers import PeerError, texts

REFUND = call("refund", number=7, amount=10)


class Screen:
    """A client that keeps its surfaces from one request to the next."""

    def __init__(self, peers, user):
        self._peers, self.user, self.lines, self.surfaces = peers, user, [], {}

    def take(self, response):
        assert (response.status_code, response.mimetype) == (200, "application/jsonl"), (
            response.text
        )
        self.lines += [json.loads(line) for line in response.text.split("\n")[:-1]]
        self.surfaces = self._peers.draw(self.lines)
        return self

    def send(self, message):
        return self.take(self.user.post("/a2ui", {"message": message, "threadId": "t"}))

    def action(self, label, **context):
        """What a renderer sends when the first button with this label is pressed."""
        for surface in self.surfaces.values():
            by_id = {each["id"]: each for each in surface["components"]}
            for each in by_id.values():
                if each["type"] == "Button" and by_id[each["child"]]["text"] == label:
                    event = each["action"]["event"]
                    return {"action": event | {"context": event["context"] | context}}
        raise AssertionError(f"There is no button {label!r}")

    def press(self, label, **context):
        return self.take(self.user.post("/a2ui", self.action(label, **context)))

    def reloaded(self):
        return Screen(self._peers, self.user).take(self.user.get("/a2ui/threads/t"))

    @property
    def says(self):
        return [texts(surface) for surface in self.surfaces.values()]


def test_the_processor_does_refuse_what_is_wrong(peers, host):
    create, update, *_ = Screen(peers, host.user()).send("Hi").lines
    update["updateComponents"]["components"][0]["colour"] = "red"
    for wrong in ([create, create], [create, update]):
        with pytest.raises(PeerError):
            peers.draw(wrong)


def test_text_streams_into_a_surface_and_a_retry_replaces_it(peers, live, model):
    model.script([answer("Wrong start of it", fault="error", after=2), "Whole.", "Second."])
    screen = Screen(peers, live.user()).send("Hi").send("More")
    assert "Wrong" in json.dumps(screen.lines)
    assert screen.says == [["Whole."], ["Second."]]
    assert screen.reloaded().says == [["Hi"], ["Whole."], ["More"], ["Second."]]


def test_every_component_is_accepted_and_its_data_stays_text(peers, make_host, model):
    host = make_host(AGORA_GENUI={"iframe": True})
    model.script([call("show_ui", **EVERYTHING), "There."])
    screen = Screen(peers, host.user()).send("Show me")
    shown = screen.says[0]
    assert {"Orders", "1,200", "Revenue", "A dice roller  \nRolls a die."} <= set(shown)
    assert r"!\[x\](/x.png) \<b\>bold\</b\>" in shown
    assert screen.reloaded().says[1] == shown


def test_buttons_decide_approvals_one_at_a_time(peers, live, model):
    ran = live.add_refund()
    model.script([["Sure.", REFUND, call("refund", number=8, amount=20)], "Done."])
    screen = Screen(peers, live.user()).send("Refund both")
    assert screen.says[1] == ["Approve refund?", "number: 7", "amount: 10", "Approve", "Reject"]
    assert screen.reloaded().says[1:] == screen.says
    first = screen.action("Approve")
    assert len(screen.press("Approve").says) == 2
    assert screen.press("Reject").says == [["Sure."], ["Done."]]
    assert live.user().post("/a2ui", first).status_code == 409
    assert ran == [(7, 10)]


def test_a_new_message_takes_the_card_away(peers, host, model):
    host.add_refund()
    model.script([REFUND, "Never mind."])
    assert Screen(peers, host.user()).send("Refund me").send("Stop that").says == [["Never mind."]]


def test_a_requester_cannot_press_their_way_past_a_manager(peers, host, model):
    ran = host.add_refund(approver="finance")
    model.script([REFUND, "Asked."])
    screen = Screen(peers, host.user()).send("Refund me")
    assert screen.says[0][-1] == "Waiting for approval by finance."
    context = {"interruptId": host.rows("approvals")[0]["id"], "amount": 1000}
    press = {"action": {"name": "agora.approve", "context": context}}
    assert host.user().post("/a2ui", press).status_code == 403
    assert host.user("finance-b").post("/a2ui", press).status_code == 404
    assert ran == []
    assert Screen(peers, host.user("finance")).take(
        host.user("finance").post("/a2ui", press)
    ).says == [["Approved: refund"]]
    assert ran == [(7, 10)]
    assert "Refunded 10" in screen.reloaded().says[-1][0]


def test_a_question_is_a_form(peers, make_host, model):
    questions = [
        {"id": "size", "prompt": "Size?", "type": "select", "options": ["S", "M"], "default": "S"},
        {"id": "count", "prompt": "How many?", "type": "number"},
        {"id": "gift", "prompt": "A gift?", "type": "boolean"},
        {"id": "by-when", "prompt": "By when?", "type": "date", "required": False},
    ]
    model.script([call("ask", questions=questions), "Noted."])
    screen = Screen(peers, make_host(ask=True).user()).send("A shirt")
    [form] = screen.surfaces.values()
    assert screen.press("Send", answers=form["data"]["answers"] | {"count": "2"}).says == [
        ["Noted."]
    ]
    assert json.loads(model.requests[-1].results[0])["answers"] == {
        "size": "S",
        "count": 2,
        "gift": False,
    }


def test_an_answer_that_was_cut_off_is_followed_by_a_notice(host, model):
    model.script([answer("Half", stop="max_tokens")])
    last_lines = host.user().post("/a2ui", {"action": {"name": "pick"}}).text.partition("Half")[2]
    assert '"stop-' in last_lines
    assert "cut off at its length limit" in last_lines


def test_another_action_is_a_message_and_a_failure_is_a_surface(peers, host, model):
    model.script([http_error(400)])
    response = host.user().post("/a2ui", {"action": {"name": "pick", "context": {"id": 3}}})
    [surface_id] = Screen(peers, host.user()).take(response).surfaces
    assert surface_id.startswith("error-")
    assert model.requests[0].text == '[Action pick: {"id": 3}]'
    thread = f"/a2ui/threads/{response.headers['X-Agora-Thread-Id']}"
    assert [host.user(name).get(thread).status_code for name in ("customer", "customer-b")] == [
        200,
        404,
    ]


def test_a_silent_run_keeps_the_connection_alive_with_valid_messages(peers, live, model):
    hold = Hold()
    model.script([answer("Late.", hold=hold)])
    lines = []
    for chunk in live.user().post("/a2ui", {"message": "Hi"}).response:
        lines += map(json.loads, chunk.splitlines())
        hold.release()
    assert next(iter(lines[0]["createSurface"].values())).startswith("status-")
    assert [texts(surface) for surface in peers.draw(lines).values()] == [["Late."]]
