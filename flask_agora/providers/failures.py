"""From what a provider answered to a `ProviderError`. Its own words go only to the log."""

import contextlib
import logging
import re
from collections.abc import Iterator
from typing import Any

from flask_agora.providers.base import PromptTooLong, ProviderError

log = logging.getLogger("flask_agora.providers")

_TOO_LONG = re.compile(
    r"(prompt|input) is too long|context.(length|limit|size|window)|too many (input )?tokens", re.I
)
_OUT_OF_CREDIT = re.compile(r"insufficient_quota|credit balance")
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "overloaded_error": 529,
    "validationException": 400,
    "throttlingException": 429,
}


def missing_key(variable: str) -> ProviderError:
    return ProviderError("model_not_configured", f"The model has no API key. Set {variable}.")


def interrupted(detail: object) -> ProviderError:
    log.warning("The connection to the model failed: %r", detail)
    return ProviderError("model_unavailable", "The model could not be reached.", retryable=True)


@contextlib.contextmanager
def translated() -> Iterator[None]:
    """Whatever either SDK raises leaves as a `ProviderError`."""
    try:
        yield
    except ProviderError:
        raise
    except Exception as error:
        raise _from_exception(error) from error


def _from_exception(error: Exception) -> ProviderError:
    import httpx2

    response = getattr(error, "response", None)
    if isinstance(response, httpx2.Response):
        return from_status(response.status_code, str(error), _retry_after(response.headers))
    if isinstance(error, httpx2.RequestError) or isinstance(error.__cause__, httpx2.RequestError):
        return interrupted(error.__cause__ or error)
    log.error("The model call failed", exc_info=error)
    return ProviderError("model_error", "The model call failed.")


def from_event(error: Any) -> ProviderError:
    """For an error inside a stream that began with status 200."""
    fields = error if isinstance(error, dict) else {}
    code = fields.get("code")
    status = code if isinstance(code, int) else _STATUS_OF_TYPE.get(str(fields.get("type")), 500)
    return from_status(status, str(error))


def from_status(status: int, detail: str, retry_after: float | None = None) -> ProviderError:
    log.warning("The model's provider answered %d: %.2000s", status, detail)
    if status == 413 or (status in (400, 422) and _TOO_LONG.search(detail)):
        return PromptTooLong()
    if status == 402 or _OUT_OF_CREDIT.search(detail):
        return ProviderError("model_billing", "The account with the model's provider is unpaid.")
    if status in (401, 403):
        return ProviderError("model_unauthorized", "The model's provider refused the API key.")
    if status == 404:
        return ProviderError("model_not_found", "The provider does not have this model.")
    if status in (429, 529):
        message = "The model is busy. Try again shortly."
        return ProviderError("model_busy", message, retryable=True, retry_after=retry_after)
    if status in (408, 409) or status >= 500:
        message = "The model is unavailable."
        return ProviderError("model_unavailable", message, retryable=True, retry_after=retry_after)
    return ProviderError("model_error", "The model's provider refused the request.")


def _retry_after(headers: Any) -> float | None:
    seconds = headers.get("retry-after", "")
    return float(seconds) if re.fullmatch(r"\d+(\.\d+)?", seconds) else None
