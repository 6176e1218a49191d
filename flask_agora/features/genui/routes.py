"""The empty page in which model-written HTML runs. It holds no data: the chat page posts that.

It is two frames deep, because a frame can always navigate itself, and only the policy of the
page around it can refuse where to. That page must be ours, not the host's.
"""

import base64
import hashlib
import html

from flask import Response
from markupsafe import Markup

from flask_agora.messages import Json
from flask_agora.routing.rendering import template_global
from flask_agora.routing.routes import Routes
from flask_agora.runtime import get_runtime

routes = Routes(access="public", when=lambda settings: settings.genui and settings.genui.iframe)

# A suggestion is passed on only just after the user has clicked or typed in the frame.
_RELAY = """
const inner = () => document.querySelector("iframe").contentWindow;
addEventListener("message", ({ source, data }) => {
  if (data?.suggest !== undefined && !navigator.userActivation.isActive) return;
  if (source === parent) inner().postMessage(data, "*");
  else if (source === inner()) parent.postMessage(data, "*");
});
"""

# A content security policy does not govern WebRTC. Only our two scripts can start in a frame,
# so the model's code, which this one evaluates, never meets a window that still has it.
_START = """
delete window.RTCPeerConnection;
delete window.webkitRTCPeerConnection;
const post = (data) => parent.postMessage(data, "*");
window.agora = { suggest: (text) => post({ suggest: String(text) }) };
addEventListener("message", function start({ source, data }) {
  if (source !== parent) return;
  removeEventListener("message", start);
  document.querySelector("style").append(data.css);
  document.body.innerHTML = data.html;
  const root = document.documentElement;
  new ResizeObserver(() => post({ height: root.offsetHeight })).observe(root);
  (0, eval)(data.script);
  document.dispatchEvent(new Event("DOMContentLoaded", { bubbles: true }));
});
addEventListener("load", () => post({ ready: true }));
"""

_INNER = f"<!doctype html><style>body{{font:15px system-ui}}</style><script>{_START}</script>"
_PAGE = (
    "<!doctype html><title>Frame</title>"
    "<style>iframe{position:fixed;inset:0;width:100%;height:100%;border:0}</style>"
    f"<script>{_RELAY}</script>"
    f'<iframe title="Content" sandbox="allow-scripts" srcdoc="{html.escape(_INNER)}"></iframe>'
)


def _digest(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


_HEADERS = {
    "Content-Security-Policy": (
        "sandbox allow-scripts; default-src 'none'; base-uri 'none'; form-action 'none'; "
        f"script-src {_digest(_RELAY)} {_digest(_START)} 'unsafe-eval'; worker-src 'none'; "
        "style-src 'unsafe-inline'; img-src data: blob:; media-src data: blob:; font-src data:; "
        "frame-ancestors 'self'"
    ),
    # An empty list also stops the connection that Chromium opens before it refuses a navigation.
    "Connection-Allowlist": "()",
    "X-DNS-Prefetch-Control": "off",
    "Referrer-Policy": "no-referrer",
}


@routes.get("/ui/frame")
def ui_frame() -> Response:
    """The empty, isolated page in which a Frame component runs."""
    return Response(_PAGE, mimetype="text/html", headers=_HEADERS)


@template_global
def draw_view(view: Json) -> Markup | str:
    """A component, or its text if generative UI has since been switched off."""
    from flask_agora.features.genui.plugin import GenerativeUi

    genui = get_runtime().plugin(GenerativeUi)
    return genui.render(view) if genui else str(view["text"])
