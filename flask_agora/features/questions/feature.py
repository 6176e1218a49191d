"""Forms that the user fills in during a turn."""

from flask_agora.features import Feature
from flask_agora.features.questions.routes import routes
from flask_agora.host.settings import Settings

feature = Feature[Settings](
    __package__,
    routes=routes,
    plugins={
        "forms:Questions": lambda _, declared: any(
            agent.ask or agent.intake for agent in declared.agents.values()
        )
    },
)
