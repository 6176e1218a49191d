"""The base of every component, and the built-in ones.

A component's docstring and field descriptions are what the model reads about it.
"""

import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from flask_agora.host.json_values import text_of

__all__ = [
    "Callout",
    "Card",
    "Chart",
    "Code",
    "Component",
    "Container",
    "Figures",
    "Sources",
    "Stack",
    "Steps",
    "Table",
    "Text",
]


class _Props(BaseModel):
    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )


class Component(_Props):
    __version__: ClassVar[int] = 1
    __internal__: ClassVar[bool] = False

    def __init_subclass__(cls, *, version: int = 1, internal: bool = False, **options: Any) -> None:
        """Clients negotiate by ``version``. Only the app's own code shows an ``internal`` one."""
        super().__init_subclass__(**options)
        cls.__version__, cls.__internal__ = version, internal

    def as_text(self) -> str:
        """What a client that cannot draw this component shows in its place."""
        props = self.model_dump(mode="json", exclude_none=True)
        return "\n".join(f"{name}: {value}" for name, value in props.items())


class Container(Component):
    children: SkipJsonSchema[list[Component]] = Field(default=[], exclude=True)


def _lines(*lines: str | None) -> str:
    return "\n".join(line for line in lines if line)


def format_number(value: float) -> str:
    return f"{value:,.12g}"


class Card(Container):
    """A titled box around its children."""

    title: str | None = None

    def as_text(self) -> str:
        return self.title or ""


class Stack(Container):
    """Lays its children out, one under another or side by side."""

    direction: Literal["column", "row"] = "column"

    def as_text(self) -> str:
        return ""


class Text(Component):
    """Plain text, not Markdown."""

    text: str
    style: Literal["body", "heading", "muted", "badge"] = "body"

    def as_text(self) -> str:
        return self.text


class Callout(Component):
    """A notice that stands out."""

    tone: Literal["info", "success", "warning", "danger"] = "info"
    title: str | None = None
    text: str

    def as_text(self) -> str:
        return _lines(self.title, self.text)


def _cell(value: Any) -> Any:
    if isinstance(value, dict | list):
        return value
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else text_of(value)


class Table(Component):
    """Rows of data. Each row has one cell for each column."""

    title: str | None = None
    columns: list[str] = Field(min_length=1, max_length=30)
    rows: list[list[Annotated[str, BeforeValidator(_cell)]]] = Field(max_length=1000)

    @model_validator(mode="after")
    def _rows_fit(self) -> Self:
        for index, row in enumerate(self.rows):
            if len(row) != len(self.columns):
                raise ValueError(f"row {index} has {len(row)} cells, not {len(self.columns)}")
        return self

    def numeric_columns(self) -> set[int]:
        number = re.compile(r"([-+(]?[^\w\s]?\d[\d.,]*\s?[^\w\s]{0,2})?")
        indexes = range(len(self.columns))
        return {i for i in indexes if all(number.fullmatch(row[i]) for row in self.rows)}

    def as_text(self) -> str:
        return _lines(self.title, *(" | ".join(row) for row in [self.columns, *self.rows]))


class Series(_Props):
    name: str
    values: list[Annotated[float, Field(ge=-1e18, le=1e18)] | None]


class Chart(Component):
    """A bar or line chart. Each series has one value, or null, for each label."""

    title: str | None = None
    kind: Literal["bar", "line"] = "bar"
    labels: list[str] = Field(min_length=1, max_length=400)
    series: list[Series] = Field(min_length=1, max_length=6)

    @model_validator(mode="after")
    def _series_fit(self) -> Self:
        for series in self.series:
            if len(series.values) != len(self.labels):
                count = len(series.values)
                raise ValueError(f"{series.name!r} has {count} values, not {len(self.labels)}")
        return self

    def as_table(self) -> Table:
        columns = [[v if v is None else format_number(v) for v in s.values] for s in self.series]
        return Table(
            title=self.title,
            columns=["", *(series.name for series in self.series)],
            rows=[list(row) for row in zip(self.labels, *columns, strict=True)],
        )

    def as_text(self) -> str:
        return self.as_table().as_text()


class Figure(_Props):
    label: str
    value: str
    note: str | None = Field(default=None, description="Such as the change since last month.")


class Figures(Component):
    """A few key numbers, shown large."""

    items: list[Figure] = Field(min_length=1, max_length=12)

    def as_text(self) -> str:
        return _lines(
            *(f"{i.label}: {i.value}" + (f" ({i.note})" if i.note else "") for i in self.items)
        )


class Source(_Props):
    title: str
    url: HttpUrl | None = None
    excerpt: str | None = None


class Sources(Component):
    """The documents or pages that an answer rests on."""

    items: list[Source] = Field(min_length=1, max_length=50)

    def as_text(self) -> str:
        return "\n\n".join(
            _lines(f"{number}. {item.title}", str(item.url or ""), item.excerpt)
            for number, item in enumerate(self.items, 1)
        )


class Step(_Props):
    text: str
    when: str | None = None
    done: bool = False


class Steps(Component):
    """A checklist, or a timeline when its items say when."""

    items: list[Step] = Field(min_length=1, max_length=100)

    def as_text(self) -> str:
        return "\n".join(
            f"[{'x' if item.done else ' '}] {item.text}" + (f" ({item.when})" if item.when else "")
            for item in self.items
        )


class Code(Component):
    """Source code, or a unified diff when the language is "diff"."""

    language: str | None = None
    code: str

    def as_text(self) -> str:
        return self.code


def _without_scripts(html: str) -> str:
    # The frame's policy would block these without a word, and leave the user a dead page.
    if re.search(r"<script\b|<[a-z][^<>]*\son[a-z]+\s?=", html, re.IGNORECASE):
        raise ValueError("put code in `script`, and attach handlers with addEventListener")
    return html


class Frame(Component):
    """A last resort, for an interactive answer that no other component can give.

    Your HTML, CSS and script run in an isolated frame, with no network, storage or libraries.
    `agora.suggest(text)` puts a message in the user's input box.
    """

    title: str
    summary: str = Field(description="Shown where the frame cannot be.")
    height: int = Field(default=240, ge=40, le=2000)
    css: str = Field(default="", max_length=60_000)
    html: Annotated[str, AfterValidator(_without_scripts)] = Field(
        max_length=120_000, description="The body, without script tags or on… attributes."
    )
    script: str = Field(default="", max_length=120_000)

    def as_text(self) -> str:
        return _lines(self.title, self.summary)


BUILTINS: tuple[type[Component], ...] = (
    *(Card, Stack, Text, Callout, Table),
    *(Chart, Figures, Sources, Steps, Code),
)
