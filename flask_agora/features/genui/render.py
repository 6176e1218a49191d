"""Views as HTML, through one Jinja template for each component."""

import logging

from flask import current_app
from jinja2 import TemplateNotFound
from markupsafe import Markup

from flask_agora.features.genui.catalog import ComponentCatalog
from flask_agora.features.genui.charts import Plot
from flask_agora.messages import Json
from flask_agora.ui import format_number

log = logging.getLogger(__name__)


def render(catalog: ComponentCatalog, view: Json) -> Markup:
    """Draw a view. One that cannot be drawn, say after its component changed, shows as text."""
    body = None
    if view["tree"]:
        try:
            body = _node(catalog, view["tree"])
        except TemplateNotFound as error:
            log.warning("There is no template %s, so its component is shown as text.", error)
        except Exception:
            log.exception("The view %s could not be drawn, and is shown as text.", view["id"])
    return _template("agora/genui/_view.html", view=view, body=body)


def _node(catalog: ComponentCatalog, node: Json) -> Markup:
    entry = catalog.entries[node["type"]]
    children = Markup().join(_node(catalog, child) for child in node.get("children", []))
    if node.get("pending"):
        return _template("agora/genui/_skeleton.html", slug=entry.slug, children=children)
    props = entry.component.model_validate(node["props"])
    return _template(entry.template, props=props, children=children)


def _template(name: str, **context: object) -> Markup:
    # The host's context processors are left out: they may query, or expect a request.
    template = current_app.jinja_env.get_template(name)
    return Markup(template.render(plot=Plot, number=format_number, **context))
