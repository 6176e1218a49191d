"""Settings of who may use which tool."""

from typing import Annotated, Literal

from pydantic import PlainValidator

from flask_agora.governance.permissions import Permissions, reading
from flask_agora.host.settings.base import Section


class PermissionSettings(Section):
    default_roles: tuple[str, ...] = ()
    empty_roles: Literal["allow", "deny"] = "allow"
    permissions: Annotated[Permissions, PlainValidator(reading.read)] = Permissions()
