"""Runs the manual's Python, and follows its links.

A page's blocks run in order, as one module in an empty folder. `app` is a testing Flask app, and
`agora` is `Agora(app)`. A block that calls `Agora(app)` or `init_app(app)` gets a new `app`. Claude
is a loopback server that answers "Hello.", and nothing else can be reached.
"""

import os
import re
import socket
import sys
import types
from unittest import mock
from urllib.parse import unquote, urlsplit

import pytest
from flask import Flask
from markdown_it import MarkdownIt

from flask_agora import Agora
from flask_agora.app.settings import load_settings
from tests.support.services import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
ATTACHES_AN_AGORA = re.compile(r"\bAgora\(\s*app\b|\bagora\.init_app\(app\)")


def name_of(page):
    return str(page.relative_to(ROOT))


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def python_blocks(page):
    """Each is padded, so that a traceback gives the line of the page."""
    return [
        "\n" * (token.map[0] + 1) + token.content
        for token in tokens(page)
        if token.type == "fence" and token.info.strip() == "python"
    ]


@pytest.fixture
def module(model, monkeypatch, tmp_path):
    resolve = socket.getaddrinfo

    def loopback_only(host, *arguments, **options):
        assert host in ("127.0.0.1", "localhost"), f"An example tried to reach {host}."
        return resolve(host, *arguments, **options)

    module = types.ModuleType("example")
    module.__file__ = str(tmp_path / "example.py")
    monkeypatch.setitem(sys.modules, "example", module)
    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(os.environ):
        yield module


def new_app():
    app = Flask("example")
    app.config.update(TESTING=True, SECRET_KEY="test")
    return app


@pytest.mark.parametrize("page", list(filter(python_blocks, PAGES)), ids=name_of)
def test_the_examples_run(page, module, request):
    module.app = new_app()
    module.agora = Agora(module.app)
    for block in python_blocks(page):
        if ATTACHES_AN_AGORA.search(block) and "agora" in module.app.extensions:
            module.app = new_app()
        request.addfinalizer(lambda app=module.app: close(app))
        exec(compile(block, page, "exec"), vars(module))
        # Config that a block sets after `Agora(app)` would otherwise never be validated.
        load_settings(module.app.config)
    close(module.app)


def close(app):
    if runtime := getattr(app.extensions.get("agora"), "_runtime", None):
        runtime.close()


def anchors(page):
    parsed = tokens(page)
    titles = (parsed[i + 1].content for i, each in enumerate(parsed) if each.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    for token in tokens(page):
        for child in token.children or ():
            if target := child.attrGet("href") or child.attrGet("src"):
                yield urlsplit(target)


def test_every_link_within_the_project_leads_somewhere():
    broken = []
    for page in PAGES:
        for link in links(page):
            target = page.parent / unquote(link.path) if link.path else page
            if link.scheme:
                continue
            has_anchor = target.suffix == ".md" and link.fragment
            if not target.exists() or (has_anchor and link.fragment not in anchors(target)):
                broken.append(f"{name_of(page)}: {link.geturl()}")
    assert not broken
