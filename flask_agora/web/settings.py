"""Settings of the AG-UI and A2UI routes."""

from flask_agora.host.settings.base import Section, Switch


class ProtocolSettings(Section):
    ag_ui: Switch = True
    a2ui: Switch = True
    a2ui_catalog: str = "https://a2ui.org/specification/v0_9/catalogs/basic/catalog.json"
