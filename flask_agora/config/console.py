"""Settings of the console."""

from flask_agora.config.base import Section, Switch


class ConsoleSettings(Section):
    dashboard: Switch = True
