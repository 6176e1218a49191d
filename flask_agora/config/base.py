"""What every group of settings shares."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Count = Annotated[int, Field(strict=True, gt=0)]
Seconds = Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)]
Switch = Annotated[bool, Field(strict=True)]
Share = Annotated[float, Field(strict=True, gt=0, le=1)]


def switchable(off: Any = None) -> BeforeValidator:
    """Lets a mapping of settings be ``True``, for its defaults, or ``False``, for ``off``."""
    return BeforeValidator(lambda value: {} if value is True else off if value is False else value)


Switchable = switchable()


class Section(BaseModel):
    """A mapping of settings. Keys that are left out keep their defaults."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, arbitrary_types_allowed=True, defer_build=True
    )
