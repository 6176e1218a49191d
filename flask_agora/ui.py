"""Components for generative UI: the classes to extend, and the built-in ones."""

from flask_agora.features.genui.components import (
    Callout,
    Card,
    Chart,
    Code,
    Component,
    Container,
    Figures,
    Sources,
    Stack,
    Steps,
    Table,
    Text,
)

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
