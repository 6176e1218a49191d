"""What every group of settings shares."""

import inspect
from os import PathLike
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

Count = Annotated[int, Field(strict=True, gt=0)]
Seconds = Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)]
Switch = Annotated[bool, Field(strict=True)]
Share = Annotated[float, Field(strict=True, gt=0, le=1)]
OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str | PathLike) else value)


def switchable(off: Any = None) -> BeforeValidator:
    """Lets a mapping of settings be ``True``, for its defaults, or ``False``, for ``off``."""
    return BeforeValidator(lambda value: {} if value is True else off if value is False else value)


Switchable = switchable()


class Section(BaseModel):
    """A mapping of settings. Keys that are left out keep their defaults."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, arbitrary_types_allowed=True, defer_build=True
    )

    @field_validator("*")
    @classmethod
    def _is_not_async(cls, value: Any) -> Any:
        for each in value if isinstance(value, tuple) else [value]:
            if inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each):
                raise ValueError("nothing would await an async function, so give a plain one")
        return value
