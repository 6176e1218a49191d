"""Keeps a thread within the model's window."""

from flask_agora.features import Feature
from flask_agora.features.compaction.settings import CompactionSettings
from flask_agora.features.compaction.tables import summaries
from flask_agora.host.declarations import Declarations
from flask_agora.host.settings.engine import EngineSettings


def _is_on(settings: CompactionSettings, declared: Declarations) -> bool:
    # An engine compacts its own history.
    has_engine = isinstance(settings, EngineSettings) and settings.engine
    return bool(settings.compaction and not has_engine)


feature = Feature(
    __package__,
    settings=CompactionSettings,
    tables=[summaries],
    plugins={"plugin:Compactor": _is_on},
)
