"""Settings of the console."""

from flask_agora.host.settings.base import Section, Switch


class ConsoleSettings(Section):
    dashboard: Switch = True
