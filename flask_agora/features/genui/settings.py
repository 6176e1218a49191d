"""``AGORA_GENUI``."""

from typing import Annotated, Literal

from flask_agora.host.settings.base import Section, Switch, Switchable

Builtin = Literal[
    "Card", "Stack", "Text", "Callout", "Table", "Chart", "Figures", "Sources", "Steps", "Code"
]


class GenuiOptions(Section):
    """How the model may show components."""

    mode: Literal["tree", "components"] = "tree"
    builtins: tuple[Builtin, ...] | None = None
    partial: Switch = True
    iframe: Switch = False


class GenuiSettings(Section):
    genui: Annotated[GenuiOptions | None, Switchable] = None
