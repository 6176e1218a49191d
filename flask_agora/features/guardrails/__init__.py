"""Keeps secrets, personal data and hostile text from the model, the client and the store."""

from flask_agora.errors import ConfigurationError

try:
    from flask_agora.features.guardrails.plugin import Guardrails
except ModuleNotFoundError as error:
    raise ConfigurationError(
        "AGORA_GUARDRAILS needs an extra: pip install 'flask-agora[guardrails]'"
    ) from error

__all__ = ["Guardrails"]
