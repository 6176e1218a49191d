"""What a streamed answer costs the chat page, on the server and in Chromium.

    python -m benchmarks.rendering

Each answer arrives in updates of 40 characters, and the page is laid out after every one. The
long answer is about as long as ``AGORA_MAX_TOKENS`` allows by default. A ratio of 1 is linear.
"""

import gc
import logging
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from flask_agora.messages import encode
from flask_agora.values import events
from flask_agora.web.pages.drafts import Drafts
from flask_agora.web.pages.transcript import Item
from tests.support.host import Host
from tests.web.pages.browsing import Site

SHORT, LONG, STEP = 6_400, 64_000, 40
MOST = 2.5
"""How many times more a character of the long answer may cost. Quadratic work would give 10, and
the garbage collector alone gives up to 2 on the server.
"""

SENTENCE = "Order `1003` **shipped** on Monday, and [the carrier](/track) has had it since. "
SHAPES = {
    "mixed": ("", f"## Status\n\n{SENTENCE * 4}\n\n- One item\n- Another\n\n```\nx = 1\n```\n\n"),
    "paragraph": ("", SENTENCE),
    "list": ("", f"- {SENTENCE}\n"),
    "code": ("```python\n", "total = sum(line.price * line.count for line in order.lines)\n"),
    "table": ("| Order | Item | Total |\n|---|---|--:|\n", "| 1003 | Trail shoes, 42 | 89.00 |\n"),
}

DRAW = """([draft, updates]) => {
  put("m-1", draft);
  for (const update of JSON.parse(updates)) {
    write(update);
    scroller.scrollTo(0, scroller.scrollHeight);
  }
  return byId("m-1").textContent.length;
}"""


def on_the_server(text: str) -> tuple[float, list[bytes]]:
    drafts, updates = Drafts(), []
    drafts.read(events.text_start("1"))
    gc.collect()
    started = time.process_time()
    for start in range(0, len(text), STEP):
        drafts.read(events.text_content("1", text[start : start + STEP]))
        updates += map(encode, drafts.take_text())
    return time.process_time() - started, updates


def in_chromium(page, draft: str, updates: list[bytes]) -> float:
    page.reload()
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable")

    def clock() -> float:
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(each["value"] for each in metrics if each["name"] == "ThreadTime")

    started = clock()
    drawn = page.evaluate(DRAW, [draft, f"[{b','.join(updates).decode()}]"])
    assert drawn > len(updates) * STEP / 2, "The answer was not drawn."
    return clock() - started


def measure(page, draft: str, shape: str, size: int) -> tuple[float, float, float]:
    """Milliseconds of CPU on the server, kilobytes sent, and milliseconds of CPU in Chromium."""
    head, unit = SHAPES[shape]
    seconds, updates = on_the_server((head + unit * (size // len(unit) + 1))[:size])
    return seconds * 1e3, sum(map(len, updates)) / 1e3, in_chromium(page, draft, updates) * 1e3


def main() -> int:
    worst = 0.0
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        host = Host(Path(folder))
        with host.app.test_request_context():
            draft = str(Item("m-1", "draft", {}).render())
        chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        logging.getLogger("werkzeug").setLevel(logging.WARNING)
        with Site(host, browser) as site:
            page = site.open()
            print(f"| {SHORT:,} and {LONG:,} characters | Server, ms | Sent, kB | Chromium, ms |")
            print("|---|---|---|---|")
            for shape in sys.argv[1:] or SHAPES:
                measure(page, draft, shape, SHORT)  # Imports and caches.
                pairs = zip(*(measure(page, draft, shape, n) for n in (SHORT, LONG)), strict=True)
                cells = [(short, long, long / short * SHORT / LONG) for short, long in pairs]
                print(f"| {shape} |", *("{:.0f}, {:.0f} ({:.1f}) |".format(*c) for c in cells))
                worst = max(worst, *(ratio for *_, ratio in cells))
        host.close()
    return int(worst > MOST)


if __name__ == "__main__":
    sys.exit(main())
