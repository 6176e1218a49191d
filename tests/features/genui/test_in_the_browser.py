"""Components in the chat page, in Chromium."""

import contextlib
import select
import socket

import pytest
from playwright.sync_api import expect

from flask_agora.features.genui.routes import _HEADERS
from tests.features.genui.trees import EVERYTHING, ORDERS, node
from tests.support.host import Host
from tests.support.model_server import Hold, answer, call, json_pieces
from tests.support.processes import free_port, wait_until
from tests.web.pages.browsing import PHONE, Site, assert_accessible, say

# Each of these tries to reach the test's own listener, at PORT.
WAYS_OUT = {
    "fetch": "fetch(url, {mode: 'no-cors'})",
    "beacon": "navigator.sendBeacon(url)",
    "socket": "new WebSocket(url.replace('http', 'ws'))",
    "image": "add('img', {src: url})",
    "style": "add('link', {rel: 'stylesheet', href: url})",
    "preconnect": "add('link', {rel: 'preconnect', href: url})",
    "prefetch": "add('link', {rel: 'prefetch', href: url})",
    "frame": "add('iframe', {src: url})",
    "form": "add('form', {action: url}).submit()",
    "popup": "open(url)",
    "webrtc": "stun()",
    "nested webrtc": "add('iframe', {srcdoc: `<script>(${stun})()<\\/script>`})",
    "top": "top.location = url",
    "navigation": "location = url",
}
PRELUDE = """
const url = "http://127.0.0.1:PORT/";
const add = (tag, props) =>
  document.body.appendChild(Object.assign(document.createElement(tag), props));
function stun() {
  const peer = window.peer = new RTCPeerConnection({iceServers: [{urls: "stun:127.0.0.1:PORT"}]});
  peer.createDataChannel("x");
  peer.setLocalDescription();
}
"""


class Listener(contextlib.ExitStack):
    """Notices any connection or datagram on one loopback port."""

    def __init__(self):
        super().__init__()
        self.port = free_port()
        self._sockets = [
            self.enter_context(socket.create_server(("127.0.0.1", self.port))),
            self.enter_context(socket.socket(type=socket.SOCK_DGRAM)),
        ]
        self._sockets[1].bind(("127.0.0.1", self.port))

    def reached(self):
        return [each.type.name for each in select.select(self._sockets, [], [], 0)[0]]

    def requests(self):
        """What has been sent to it, leaving out connections that were only opened."""
        streams, datagrams = self._sockets
        senders = [datagrams]
        while select.select([streams], [], [], 0)[0]:
            senders.append(self.enter_context(streams.accept()[0]))
        return [data for each in select.select(senders, [], [], 0)[0] if (data := each.recv(100))]

    def script(self, *ways):
        attempts = "".join(f"try {{ {WAYS_OUT[way]} }} catch {{}}\n" for way in ways)
        return PRELUDE.replace("PORT", str(self.port)) + attempts


@pytest.fixture
def site(make_host, browser):
    with Site(make_host(AGORA_GENUI={"iframe": True}, **Host.LIVE), browser) as site:
        yield site


def frame(script="", html="<p>Ready</p>"):
    return node("Frame", title="Demo", summary="A demo.", html=html, script=script, height=40)


def inside(page):
    return page.frame_locator("agora-frame iframe").frame_locator("iframe")


def test_a_component_streams_in_and_survives_a_reload(site, model):
    hold, tree = Hold(), node("Card", ORDERS, node("Text", text="The end. " * 40), title="Report")
    almost = len(json_pieces(tree)) - 1
    model.script([answer(call("show_ui", **tree), gap=0.005, hold=hold, after=almost), "There."])
    page = site.open()
    say(page, "Show me")
    expect(page.locator(".agora-ui[aria-busy]")).to_be_visible()
    hold.release()
    for _ in ("live", "reloaded"):
        expect(page.get_by_text("There.")).to_be_visible()
        expect(page.get_by_role("cell", name="<b>bold</b>")).to_be_visible()
        expect(page.locator(".agora-ui")).to_have_count(1)
        expect(page.locator(".agora-ui[aria-busy]")).to_have_count(0)
        page.reload()


def test_the_model_corrects_invalid_props_and_every_built_in_fits_a_phone(site, model):
    wrong = node("Card", node("Table", columns=["Wrong"], rows=[[1, 2]]))
    model.script([call("show_ui", **wrong), call("show_ui", **EVERYTHING), "There."])
    page = site.open(**PHONE)
    say(page, "Show me")
    expect(page.get_by_text("There.")).to_be_visible()
    assert "row 0 has 2 cells" in model.requests[1].results[0]
    expect(page.locator(".agora-ui")).to_have_count(1)
    expect(inside(page).get_by_role("button", name="Roll")).to_be_visible()
    assert_accessible(page)


def test_a_frame_is_interactive_but_can_only_suggest_a_message(site, model):
    script = """
        focus();
        agora.suggest("yes");
        document.querySelector("button").addEventListener("click", () => agora.suggest("Book it"));
    """
    tall = "<button>Book</button><div style='height: 300px'></div>"
    model.script([call("show_ui", **frame(script, tall)), "There."])
    page = site.open()
    say(page, "Show me")
    expect(page.get_by_text("There.")).to_be_visible()
    wait_until(lambda: page.locator("agora-frame iframe").bounding_box()["height"] > 300)
    expect(page.get_by_label("Message", exact=True)).to_have_value("")
    inside(page).get_by_role("button").click()
    expect(page.get_by_label("Message", exact=True)).to_have_value("Book it")
    assert len(model.requests) == 2


@pytest.mark.parametrize("allowlist", [True, False], ids=["whole", "without Connection-Allowlist"])
def test_script_in_a_frame_reaches_neither_the_page_nor_the_network(
    site, model, page, monkeypatch, allowlist
):
    *staying, leaving = WAYS_OUT
    if not allowlist:
        monkeypatch.delitem(_HEADERS, "Connection-Allowlist")
    probes = [
        "parent.document.title",
        "top.document.title",
        "document.cookie",
        "localStorage.length",
    ]
    report = "".join(f"try {{ {probe}; seen++ }} catch {{}}\n" for probe in probes)
    report = f"let seen = 0; {report} document.querySelector('p').append(` saw ${{seen}}`);"
    site.tolerated.append("")
    with Listener() as listener, Listener() as control:
        frames = frame(listener.script(*staying) + report), frame(listener.script(leaving))
        model.script([call("show_ui", **node("Stack", *frames)), "There."])
        chat = site.open()
        say(chat, "Show me")
        first = chat.locator("agora-frame iframe").first.content_frame.frame_locator("iframe")
        expect(first.get_by_text("Ready saw 0")).to_be_visible()
        wait_until(lambda: chat.evaluate("1") and any("chrome-error" in f.url for f in chat.frames))

        # The same script does get out of an ordinary page, which also gives the frames time.
        page.goto(f"{site.url}/")
        page.evaluate(f"() => {{ {control.script('fetch', 'webrtc')} }}")
        wait_until(lambda: len(control.reached()) == 2)
        assert (listener.reached() if allowlist else listener.requests()) == []
        assert chat.url.startswith(site.url)
