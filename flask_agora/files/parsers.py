"""Turn a file into sections: runs of text that share a heading, a page or a table header."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import NamedTuple

from markdown_it import MarkdownIt

from flask_agora import files
from flask_agora.files.extras import require
from flask_agora.values.errors import Refusal

_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(?=[\w-]+:)(.*?)\n---[ \t]*(?:\n|\Z)", re.DOTALL)
_TITLE_FIELD = re.compile(r"^title:(.+)", re.MULTILINE)
_SEPARATOR_LINE = re.compile(r'\A"?sep=(.)"?\n')
_MAX_HEADING = 200
_SAMPLE = 16_000


class TextSection(NamedTuple):
    text: str
    heading: str = ""
    page: int | None = None
    header: str = ""
    """A table's first row, repeated at the top of each of its passages."""


class Parsed(NamedTuple):
    title: str | None
    sections: list[TextSection]


def parse(name: str, data: bytes) -> Parsed:
    suffix = PurePath(name).suffix.lower()
    if suffix == ".pdf":
        return _pdf(name, data)
    if suffix not in _TEXT_PARSERS:
        message = f"{name} is not of a supported type: {', '.join(SUFFIXES)}."
        raise Refusal(415, "file_unsupported", message)
    return _TEXT_PARSERS[suffix](name, files.decode(name, data))


def parse_text(name: str, data: bytes) -> Parsed:
    """For text that was given as such, and so is UTF-8."""
    return markdown(data.decode())


def is_plain(name: str) -> bool:
    return PurePath(name).suffix.lower() in _PLAIN_PARSERS


def markdown(text: str) -> Parsed:
    title, sections = None, []
    if front := _FRONT_MATTER.match(text):
        text = text[front.end() :]
        if field := _TITLE_FIELD.search(front[1]):
            title = field[1].strip().strip("\"'")
        if rest := _TITLE_FIELD.sub("", front[1]).strip():
            sections.append(TextSection(rest))

    lines = text.split("\n")
    path: dict[int, str] = {}
    start = body = 0
    for level, heading, first, last in _headings(text):
        # A heading with nothing under it stays with the section that follows.
        if any(line.strip() for line in lines[body:first]):
            sections.append(TextSection("\n".join(lines[start:first]), " > ".join(path.values())))
            start = first
        path = {depth: name for depth, name in path.items() if depth < level} | {level: heading}
        body = last
        if level == 1 and not title:
            title = heading
    sections.append(TextSection("\n".join(lines[start:]), " > ".join(path.values())))
    return Parsed(title, sections)


def _headings(text: str) -> Iterator[tuple[int, str, int, int]]:
    """The level, text and line range of each heading."""
    tokens = MarkdownIt().disable(["inline", "reference"]).parse(text)
    for index, token in enumerate(tokens):
        if token.type == "heading_open" and token.level == 0 and token.map:
            heading = " ".join(tokens[index + 1].content.split())[:_MAX_HEADING]
            yield int(token.tag[1]), heading, token.map[0], token.map[1]


def _html(name: str, text: str) -> Parsed:
    library = require("html_to_markdown", "rag")
    options = library.ConversionOptions(
        # Its own clean-up drops headers and forms, which on some sites hold the whole page.
        preprocessing=library.PreprocessingOptions(enabled=False),
        exclude_selectors=["nav"],
        strip_tags=["a"],
        inline_data_media="alt_text_only",
        compact_tables=True,
        max_depth=1000,
    )
    result = library.convert(text, options)
    if any(w.kind == library.WarningKind.DEPTH_LIMIT_EXCEEDED for w in result.warnings):
        raise files.damaged(name, "its elements are nested more than 1,000 deep")
    parsed = markdown(_FRONT_MATTER.sub("", files.tidy(result.content or "")))
    return Parsed(result.metadata.document.title or parsed.title, parsed.sections)


def _table(name: str, text: str) -> Parsed:
    rows = [row for row in _rows(name, text) if any(row)]
    if not rows:
        raise files.empty(name)
    # The header is the first full row. Above it may stand a title, and its corner may be blank.
    filled = [1 + sum(map(bool, row[1:])) for row in rows[:50]]
    at = filled.index(max(filled))
    lines = [" | ".join(row).rstrip(" |") for row in rows]
    sections = [TextSection("\n".join(lines[:at]))]
    if body := "\n".join(lines[at + 1 :]):
        return Parsed(None, [*sections, TextSection(body, header=lines[at])])
    return Parsed(None, [*sections, TextSection(lines[at])])


def _rows(name: str, text: str) -> Iterator[list[str]]:
    if stated := _SEPARATOR_LINE.match(text):
        delimiter, text = stated[1], text[stated.end() :]
    else:
        dialect = require("clevercsv", "rag").Detector().detect(text[:_SAMPLE], delimiters=",;\t|")
        delimiter = (dialect and dialect.delimiter) or ","
    # Strict, so that a quote left open cannot swallow the rows after it.
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            yield [" ".join(cell.split()) for cell in row]
    except csv.Error as error:
        reason = f"a quoted cell on or before line {reader.line_num} is malformed ({error})"
        raise files.damaged(name, reason) from error


def _pdf(name: str, data: bytes) -> Parsed:
    with files.open_pdf(name, data) as pdf:
        pages = list(files.page_texts(pdf))
    if not any(page.strip() for page in pages):
        message = f"{name} holds no text. If it is a scan, run it through OCR first."
        raise Refusal(422, "file_empty", message)
    return Parsed(None, [TextSection(text, page=number) for number, text in enumerate(pages, 1)])


_PLAIN_PARSERS: dict[str, Callable[[str, str], Parsed]] = {
    ".md": lambda name, text: markdown(text),
    ".markdown": lambda name, text: markdown(text),
    ".txt": lambda name, text: Parsed(None, [TextSection(text)]),
    ".rst": lambda name, text: Parsed(None, [TextSection(text)]),
}
_TEXT_PARSERS = _PLAIN_PARSERS | {
    ".html": _html,
    ".htm": _html,
    ".csv": _table,
    ".tsv": _table,
}
SUFFIXES = (*_TEXT_PARSERS, ".pdf")
