"""Reads the tables of the pages in ``docs/``."""

import re

from markdown_it import MarkdownIt

from tests.support.services import ROOT

MANUAL = "\n".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])


def text_of(page):
    return (ROOT / "docs" / page).read_text()


def spans(text):
    return re.findall(r"(?<!`)`([^`\n]+)`", text)


def code_in(text):
    return " ".join(code for _, code in re.findall(r"(`+)(.+?)\1", text, re.DOTALL))


def tables(page, first=None, *, second=None, under=""):
    """The rows of each table with these headings; with ``under``, in that anchor's section."""
    found, anchor, within = [], "", None
    for token in MarkdownIt().enable("table").parse(text_of(page)):
        if token.type == "table_open":
            found.append((anchor, []))
        elif token.type == "tr_open":
            found[-1][1].append([])
        elif token.type == "inline" and within == "heading_open":
            anchor = re.sub(r"[^\w -]", "", token.content.lower()).replace(" ", "-")
        elif token.type == "inline" and within in ("th_open", "td_open"):
            found[-1][1][-1].append(token.content)
        within = token.type
    return [
        rows
        for anchor, (head, *rows) in found
        if under in ("", anchor) and first in (None, head[0]) and second in (None, head[1])
    ]


def column(page, heading):
    """All the code in the first column of the tables that start with this heading."""
    return {name for rows in tables(page, heading) for row in rows for name in spans(row[0])}
