"""Components in the terms of A2UI's basic catalog. What that lacks becomes text."""

from flask_agora import ui as ui
from flask_agora.messages import Json
from flask_agora.web.protocols.surfaces import card, column, optional, row, text


def translate(component: ui.Component) -> Json:
    match component:
        case ui.Card():
            return card(*optional(component.title, "h4"), *map(translate, component.children))
        case ui.Stack():
            layout = row if component.direction == "row" else column
            return layout(*map(translate, component.children))
        case ui.Container():
            return column(*optional(component.as_text()), *map(translate, component.children))
        case ui.Text():
            variants = {"body": "body", "heading": "h4"}
            return text(component.text, variants.get(component.style, "caption"))
        case ui.Callout():
            return card(*optional(component.title, "h5"), text(component.text))
        case ui.Chart():
            return translate(component.as_table())
        case ui.Table():
            rows = (_cells(cells, "body") for cells in component.rows)
            return column(*optional(component.title, "h4"), _cells(component.columns, "h5"), *rows)
        case ui.Figures():
            return row(*map(_figure, component.items))
    return text(component.as_text())


def _cells(cells: list[str], variant: str) -> Json:
    return row(*(text(cell, variant) | {"weight": 1} for cell in cells))


def _figure(item: ui.Figure) -> Json:
    note = optional(item.note, "caption")
    return card(text(item.label, "caption"), text(item.value, "h2"), *note) | {"weight": 1}
