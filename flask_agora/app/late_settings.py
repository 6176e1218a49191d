"""Finds the settings that a host gave too late to be read."""

from collections.abc import Mapping
from typing import Any

from flask_agora.host.settings import PREFIX
from flask_agora.values.errors import ConfigurationError

_GUARDS = ("GUARDRAILS", "PERMISSIONS", "DEFAULT_ROLES", "EMPTY_ROLES", "QUOTA", "RATE_LIMIT")


class LateSettings:
    """Create this when the settings are read."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._config, self._read = config, dict(config)

    def names(self) -> list[str]:
        """The keys that have been set or replaced since."""
        return [
            key
            for key, value in self._config.items()
            if key.startswith(PREFIX) and (key not in self._read or self._read[key] != value)
        ]

    def refuse_guards(self) -> None:
        for key in self.names():
            if self._config[key] and key.removeprefix(PREFIX) in _GUARDS:
                raise ConfigurationError(
                    f"{key} was set after init_app, so it would guard nothing. Set it before "
                    "Agora(app) or init_app(app)."
                )
