"""What governance actors see: the read-model, the inspector and the dashboard."""

from flask_agora.console import api, controls, dashboard, inspector

ROUTES = [*api.routes, *controls.routes, *inspector.routes, *dashboard.ROUTES]
