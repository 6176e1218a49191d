"""Sub-agents."""

from flask_agora.features import Feature
from flask_agora.host.settings import Settings

feature = Feature[Settings](
    __package__,
    plugins={
        "plugin:Delegation": lambda _, declared: any(
            agent.sub_agents for agent in declared.agents.values()
        )
    },
)
