"""Other protocols over the same runs and the same checks."""

from flask_agora.web.protocols import a2ui, ag_ui

routes = [*ag_ui.routes, *a2ui.routes]
