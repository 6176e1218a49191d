"""Settings of the gate and of approvals."""

from typing import Literal

from flask_agora.config.base import Seconds, Section


class GovernanceSettings(Section):
    approval_mode: Literal["blocking", "independent"] | None = None
    approval_ttl: Seconds = 7 * 24 * 3600
