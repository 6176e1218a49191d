"""Drives a host's pages in Chromium.

::

    def test_a_page(live, browser):
        with Site(live, browser) as site:
            page = site.open("/inbox", "finance")
            assert_accessible(page)

Leaving the block fails the test if any page logged an error, a breach of the CSP included.
"""

import contextlib
import threading

from playwright.sync_api import expect
from werkzeug.serving import make_server

from tests.support.processes import ROOT, wait_until

PHONE = {"viewport": {"width": 375, "height": 700}}
expect.set_options(timeout=30_000)


def watch(page):
    """The list of the errors that the page logs from now on."""
    errors = []
    page.on("console", lambda line: line.type == "error" and errors.append(line.text))
    page.on("pageerror", lambda error: errors.append(error.stack))
    return errors


def assert_accessible(page):
    """No axe-core finding of any weight, in either colour scheme, and no sideways scrolling."""
    page.evaluate((ROOT / "node_modules/axe-core/axe.min.js").read_text())
    for scheme, only in (("dark", {"runOnly": ["color-contrast"]}), ("light", {})):
        page.emulate_media(color_scheme=scheme)
        options = {"iframes": False, "preload": False, "resultTypes": ["violations"], **only}
        found = page.evaluate("async options => (await axe.run(options)).violations", options)
        assert not found, [(each["id"], [n["html"] for n in each["nodes"]]) for each in found]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def say(page, text):
    """Send a message from the chat page, and wait until it is taken."""
    composer = page.get_by_label("Message", exact=True)
    composer.fill(text)
    # A frame can show before its scripts have run.
    wait_until(lambda: composer.evaluate("() => document.readyState") == "complete")
    composer.press("Enter")
    expect(composer).to_have_value("")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


class Site(contextlib.ExitStack):
    """Serves a `Host` on loopback. Add to `tolerated` a part of each error that is expected."""

    def __init__(self, host, browser):
        super().__init__()
        self.tolerated, self._errors, self._browser = [], [], browser
        server = make_server("127.0.0.1", 0, host.app, threaded=True)
        self.url = f"http://127.0.0.1:{server.port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        self.callback(server.shutdown)

    def open(self, path="/", user="customer", *, prefix="/agent", **options):
        headers = {"X-User": user} if user else {}
        context = self._browser.new_context(extra_http_headers=headers, **options)
        page = self.enter_context(context).new_page()
        self._errors.append(watch(page))
        page.goto(f"{self.url}{prefix}{path}")
        return page

    def __exit__(self, *exception):
        errors = [error for errors in self._errors for error in errors]
        super().__exit__(*exception)
        errors = [error for error in errors if not any(part in error for part in self.tolerated)]
        assert not errors, errors
