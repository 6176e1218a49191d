"""Events for logs and sinks, and OpenTelemetry spans."""

from flask_agora.features import Feature
from flask_agora.features.telemetry.settings import TelemetrySettings

feature = Feature(
    __package__,
    settings=TelemetrySettings,
    plugins={"plugin:Telemetry": lambda settings, _: settings.telemetry},
)
