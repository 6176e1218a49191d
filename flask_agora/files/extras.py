"""Import an optional library, or name the extra that brings it."""

import importlib
from typing import Any

from flask_agora.values.errors import ConfigurationError


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ConfigurationError(
            f"{error.name} is not installed. Run: pip install 'flask-agora[{extra}]'"
        ) from error
